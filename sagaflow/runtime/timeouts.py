"""Ends a call at its deadline, as far as the pool allows."""

import asyncio
import faulthandler
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from time import monotonic
from types import FrameType

from sagaflow.core.annotations import is_awaitable
from sagaflow.runtime import celery_internals, coroutines

_KILL_AFTER = 2  # Seconds past the deadline, for code that a signal cannot interrupt.
_CANCEL_TIME = 0.4  # What a coroutine gets to unwind in before the signal comes.


class AttemptTimeout(BaseException):
    """Not an Exception, so that an action's `except Exception` cannot swallow it."""


class TimeLimit:
    """For one call. `expired` stays true whatever the call does with the interruption."""

    def __init__(self, seconds: float, *, interrupt: bool) -> None:
        """Signals are for a worker's own processes, and only the main thread receives them."""
        self.expired = False
        self._deadline = monotonic() + seconds
        self._alarm = interrupt and threading.current_thread() is threading.main_thread()
        self._kill = self._alarm and celery_internals.in_pool_child()

    def call(self, function: Callable[[], object]) -> object:
        if not self._alarm:
            try:
                return self._finish(function())
            finally:
                coroutines.wait_for_threads()
        previous = signal.signal(signal.SIGALRM, self._interrupt)
        try:
            try:
                if self._kill:
                    faulthandler.dump_traceback_later(
                        self._left() + _KILL_AFTER, exit=True, file=sys.__stderr__ or 2
                    )
                signal.setitimer(signal.ITIMER_REAL, self._left())
                return self._finish(function())
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        finally:  # Apart, because the alarm may go off inside the block above.
            signal.signal(signal.SIGALRM, previous)
            coroutines.wait_for_threads()
            if self._kill:
                faulthandler.cancel_dump_traceback_later()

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
                return await awaitable
        finally:
            self.expired |= limit.expired()
