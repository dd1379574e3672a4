"""Names the code that blocks a shared event loop, and tells the watchdog of its deadline."""

import logging
import sys
import threading
import time
import traceback
from itertools import takewhile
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
        seen = None
        while True:
            time.sleep(_TICK)
            if (step := self._step) and step is seen:
                where = _frames_of_action(sys._current_frames()[loop_thread])
                if self._step is step:
                    self._name(*step, f" It is at:{where}")
            seen = step

    def _name(self, action: str, began: float, where: str) -> None:
        now = monotonic()
        if now >= self._named_at.get(action, -_AGAIN_AFTER) + _AGAIN_AFTER:
            self._named_at[action] = now
            logger.warning(
                "%s has blocked the event loop for %.1f s, and with it every other async action of "
                "this process. Use an async client, or asyncio.to_thread.%s",
                *(action, now - began, where),
            )


def _frames_of_action(innermost: FrameType) -> str:
    """From the action inwards. Without their source, which may hold a value."""
    outwards = traceback.walk_stack(innermost)
    frames = [
        *takewhile(lambda each: each[0].f_globals.get("__package__") != __package__, outwards)
    ]
    return "".join(
        f"\n  {frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
        for frame, line in frames[: -_FRAMES - 1 : -1]
    )
