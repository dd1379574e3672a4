"""Ends a call at its deadline, and what a failed call has started, as far as the pool allows."""

import asyncio
import faulthandler
import inspect
import logging
import math
import mmap
import os
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from time import monotonic
from types import FrameType

from sagaflow.core.declare.annotations import is_awaitable
from sagaflow.runtime.broker import celery_internals
from sagaflow.runtime.calls import coroutines
from sagaflow.runtime.calls.offspring import Offspring

logger = logging.getLogger("sagaflow")

_CANCEL_TIME = 0.4  # What a coroutine gets to unwind in before the signal comes.
_TO_UNWIND = 0.3  # What a thread gets before its process is ended for it.
# Where no process can be ended, a thread that lasts this long is taken for a library's own.
_FOR_THREADS = 300
_FOR_DAEMONS = 30


class AttemptTimeout(BaseException):
    """What interrupts a late call. Not an Exception, so `except Exception` cannot swallow it."""


class TimeLimit:
    """The time limit of one attempt. `call` belongs inside its `with`.

    `expired` stays true whatever the call does with the interruption.
    """

    def __init__(self, seconds: float, *, interrupt: bool) -> None:
        """Signals are for a worker's own processes, and only the main thread receives them."""
        self.expired = False
        self._deadline = monotonic() + seconds
        self._in_worker = interrupt
        self._alarm = interrupt and threading.current_thread() is threading.main_thread()
        self._child = celery_internals.index_in_pool() if self._alarm else None
        self._retiring = False

    def __enter__(self) -> None:
        # Where the call is not interrupted, it could take a killed tool for one that had finished.
        self._offspring = Offspring(kill_at=self._deadline if self._alarm else math.inf)
        if self._in_worker:
            self._offspring.__enter__()
        if self._child is not None:
            _arm_watchdog(self._child, self._deadline)

    def __exit__(self, interruption: type[BaseException] | None, *_: object) -> None:
        try:
            if not self._retiring:
                coroutines.wait_for_threads()
        finally:
            if self._child is not None:
                _disarm_watchdog(self._child)
            if self._in_worker:
                self._offspring.__exit__(interruption)

    def call(self, function: Callable[[], object]) -> object:
        if not self._alarm:
            return self._finish(function())
        previous = signal.signal(signal.SIGALRM, self._interrupt)
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, self._left())
                return self._finish(function())
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        finally:  # Apart, because the alarm may go off inside the block above.
            signal.signal(signal.SIGALRM, previous)
            if self._offspring.mark and monotonic() >= self._deadline:
                self.expired = True  # The reaper may have come before the alarm.

    def end_offspring(self, *, threads_matter: bool) -> bool:
        """After a call that failed. True if only the end of this process can end the rest."""
        offspring = self._offspring
        offspring.kill_processes()
        if threads_matter and (left := self._outlast_threads()):
            self._retiring = self._child is not None
            logger.warning(
                "%s %s, which a failed attempt left running.",
                "This process will exit to end" if self._retiring else "No longer waiting for",
                ", ".join(left),
            )
        if offspring.mark:
            if self._child is not None:  # We alone can say that an unkillable one still runs.
                _disarm_watchdog(self._child)
            offspring.outlast_processes()
        return self._retiring

    def _outlast_threads(self) -> list[str]:
        now, outlast = monotonic(), self._offspring.outlast_threads
        if self._child is None:
            return outlast(jobs=math.inf, threads=now + _FOR_THREADS, daemons=now + _FOR_DAEMONS)
        limit = max(self._deadline, now + _TO_UNWIND)
        return outlast(jobs=limit, threads=limit, daemons=now + _TO_UNWIND)

    def _left(self) -> float:
        return max(self._deadline - monotonic(), 0.001)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        self.expired = True
        raise AttemptTimeout

    def _finish(self, value: object) -> object:
        if not is_awaitable(value):
            return value
        if self._alarm:
            signal.setitimer(signal.ITIMER_REAL, self._left() + _CANCEL_TIME)
        return coroutines.run(self._within_time(value))

    async def _within_time(self, awaitable: Awaitable[object]) -> object:
        limit = asyncio.timeout(self._left())
        try:
            async with limit:
                value = await awaitable
                # `return call()`, without its await. Other awaitables may give themselves for ever.
                while inspect.iscoroutine(value) or asyncio.isfuture(value):
                    value = await value
                return value
        finally:
            self.expired |= limit.expired()


_GRACE = 2  # Seconds past the deadline.
_TICK = 0.5
_MOST_CHILDREN = 1024

# For each child its process id and its call's deadline, or 0, in memory that a fork shares.
# A timer in the child would take a thread for each call, which costs more than a quick step.
_board: "memoryview[float] | None" = None


def start_watchdog(children: Callable[[], Collection[int]]) -> None:
    """Ends a pool child whose call is stuck where no signal handler can run, as in C code.

    Call it in a worker's main process, before it forks its pool.
    """
    global _board
    _board = memoryview(mmap.mmap(-1, 16 * _MOST_CHILDREN)).cast("d")
    arguments = (_board, children)
    threading.Thread(target=_watch, args=arguments, name="sagaflow-watchdog", daemon=True).start()


def _arm_watchdog(index: int, deadline: float) -> None:
    """In the pool's child of this index. The deadline is on the monotonic clock."""
    if _board is not None and index < _MOST_CHILDREN:
        _board[2 * index], _board[2 * index + 1] = os.getpid(), deadline
    else:  # It was spawned, and shares no memory.
        seconds = max(deadline - time.monotonic(), 0) + _GRACE
        faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__ or 2)


def _disarm_watchdog(index: int) -> None:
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
