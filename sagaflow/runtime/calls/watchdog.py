"""Ends a pool child whose call is stuck where no signal handler can run, as in C code."""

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

# For each child its process id and its call's deadline, or 0, in memory that a fork shares.
# A timer in the child would take a thread for each call, which costs more than a quick step.
_board: "memoryview[float] | None" = None


def watch(children: Callable[[], Collection[int]]) -> None:
    """In a worker's main process, before it forks its pool."""
    global _board
    _board = memoryview(mmap.mmap(-1, 16 * _MOST_CHILDREN)).cast("d")
    arguments = (_board, children)
    threading.Thread(target=_watch, args=arguments, name="sagaflow-watchdog", daemon=True).start()


def arm(index: int, deadline: float) -> None:
    """In the pool's child of this index. The deadline is on the monotonic clock."""
    if _board is not None and index < _MOST_CHILDREN:
        _board[2 * index], _board[2 * index + 1] = os.getpid(), deadline
    else:  # It was spawned, and shares no memory.
        seconds = max(deadline - time.monotonic(), 0) + _GRACE
        faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__ or 2)


def disarm(index: int) -> None:
    if _board is not None and index < _MOST_CHILDREN:
        _board[2 * index + 1] = 0
    else:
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
