"""Ends a pool's child whose call is stuck where no signal handler can run, as in C code."""

import faulthandler
import logging
import mmap
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress

logger = logging.getLogger("sagaflow")

_GRACE = 2  # Seconds past the deadline.
_TICK = 0.5
_MOST_CHILDREN = 1024

# Pairs of a process id and a call's deadline, or 0, in memory that a fork shares. Each child has
# one for its main thread and one for its shared loop. A timer in the child would take a thread for
# each call, which costs more than a quick step.
_board: "memoryview[float] | None" = None


def start(children: Callable[[], Collection[int]]) -> None:
    """Call it in a worker's main process, before it forks its pool."""
    global _board
    _board = memoryview(mmap.mmap(-1, 32 * _MOST_CHILDREN)).cast("d")
    arguments = (_board, children)
    threading.Thread(target=_watch, args=arguments, name="sagaflow-watchdog", daemon=True).start()


class Alarm:
    """One thread's place on the board. It does nothing unless `child` is an index in a pool."""

    __slots__ = ("_board", "_place", "_spawned")

    def __init__(self, child: int | None, *, of_the_loop: bool = False) -> None:
        self._board = _board if child is not None and child < _MOST_CHILDREN else None
        self._spawned = child is not None and self._board is None and not of_the_loop
        self._place = 4 * (child or 0) + 2 * of_the_loop + 1
        if self._board is not None:
            self._board[self._place] = 0  # A child before this one may have left its own.
            self._board[self._place - 1] = os.getpid()

    def set(self, deadline: float) -> None:
        """It is on the monotonic clock."""
        if self._board is not None:
            self._board[self._place] = deadline
        elif self._spawned:  # It shares no memory.
            seconds = max(deadline - time.monotonic(), 0) + _GRACE
            faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__ or 2)

    def clear(self) -> None:
        if self._board is not None:
            self._board[self._place] = 0
        elif self._spawned:
            faulthandler.cancel_dump_traceback_later()


def _watch(board: "memoryview[float]", children: Callable[[], Collection[int]]) -> None:
    sightings: dict[tuple[float, float], int] = {}
    while True:
        time.sleep(_TICK)
        limit = time.monotonic() - _GRACE + _TICK
        calls = zip(board[::2], board[1::2], strict=True)
        sightings = {call: sightings.get(call, 0) + 1 for call in calls if 0 < call[1] < limit}
        # Not at the first, so that a child that was only frozen with us can still report. Nor
        # later: a dead child's entry stays, and its process id may come round again.
        for pid in (int(pid) for (pid, _), times in sightings.items() if times == 2):
            if pid in children():
                logger.error("Ending process %d: its action is stuck past its timeout.", pid)
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
