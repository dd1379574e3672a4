"""Names the code that blocks a shared event loop, and tells the watchdog of its deadline."""

import logging
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from itertools import islice, takewhile
from time import monotonic
from types import FrameType

from sagaflow.runtime.broker import celery_internals
from sagaflow.runtime.calls import watchdog

logger = logging.getLogger("sagaflow")

_TICK = 0.1
# For a block that the watching thread has slept through, as it does while C code holds the GIL.
# So long that a garbage collection is not taken for one.
_UNSEEN = 1
_AGAIN_AFTER = 60
_FRAMES = 12


class BlockWatch:
    """What hears of each step on one loop: each stretch of an action's code between two awaits."""

    def __init__(self) -> None:
        self._step: tuple[str, float] | None = None
        self._named_at: dict[str, float] = {}
        self._alarm = watchdog.Alarm(celery_internals.index_in_pool(), of_the_loop=True)

    def start(self) -> None:
        """On the loop's thread."""
        arguments = (threading.get_ident(),)
        threading.Thread(None, self._look, "sagaflow-blocks", arguments, daemon=True).start()

    def begin(self, action: str, now: float, deadline: float) -> None:
        self._step = action, now
        self._alarm.set(deadline if deadline > now else now)

    def end(self) -> None:
        step, self._step = self._step, None
        self._alarm.clear()
        if step and monotonic() - step[1] > _UNSEEN:
            self._name(*step, "")

    def _look(self, loop_thread: int) -> None:
        seen: object = None
        while True:
            late_at = monotonic() + 1.5 * _TICK
            time.sleep(_TICK)
            if monotonic() > late_at:  # The whole process is short of time, or was frozen.
                seen = None
            step, frame = self._step, sys._current_frames()[loop_thread]
            # Outside any step, as in a handler of `task_prerun`, it shows by standing on one spot.
            now = step or (frame, frame.f_lasti)
            if now == seen and step:
                self._name(*step, f" It is at:{_frames_of_action(frame)}")
            elif now == seen and frame.f_globals.get("__name__") != "selectors":
                where = _lines(islice(traceback.walk_stack(frame), _FRAMES))
                self._name("", monotonic() - _TICK, f" It is at:{where}")
            seen = now

    def _name(self, action: str, began: float, where: str) -> None:
        now, culprit = monotonic(), action or where
        if now >= self._named_at.get(culprit, -_AGAIN_AFTER) + _AGAIN_AFTER:
            self._named_at[culprit] = now
            logger.warning(
                "%s has blocked the event loop for %.1f s, and with it every other async action of "
                "this process. Use an async client, or asyncio.to_thread.%s",
                *(action or "Code around an action", now - began, where),
            )


def _frames_of_action(innermost: FrameType) -> str:
    """From the action inwards."""
    outwards = traceback.walk_stack(innermost)
    frames = takewhile(lambda each: each[0].f_globals.get("__package__") != __package__, outwards)
    return _lines([*frames][-_FRAMES:])


def _lines(outwards: Iterable[tuple[FrameType, int]]) -> str:
    """Without their source, which may hold a value."""
    return "".join(
        f"\n  {frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
        for frame, line in reversed([*outwards])
    )
