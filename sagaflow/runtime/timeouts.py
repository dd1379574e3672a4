"""Ends a call at its deadline, as far as the pool allows."""

import _signal  # type: ignore[import-not-found]
import asyncio
import inspect
import signal
import threading
from collections.abc import Awaitable, Callable
from time import monotonic
from types import FrameType

from sagaflow.core.annotations import is_awaitable
from sagaflow.runtime import celery_internals, coroutines, watchdog

_CANCEL_TIME = 0.4  # What a coroutine gets to unwind in before the signal comes.


class AttemptTimeout(BaseException):
    """Not an Exception, so that an action's `except Exception` cannot swallow it."""


class TimeLimit:
    """For one call. `expired` stays true whatever the call does with the interruption."""

    def __init__(
        self, seconds: float, *, interrupt: bool, before_async: Callable[[], None] | None = None
    ) -> None:
        """Signals are for a worker's own processes, and only the main thread receives them."""
        self.expired = False
        self._before_async = before_async
        self._deadline = monotonic() + seconds
        self._alarm = interrupt and threading.current_thread() is threading.main_thread()

    def call(self, function: Callable[[], object]) -> object:
        if not self._alarm:
            try:
                return self._finish(function())
            finally:
                coroutines.wait_for_threads()
        child = celery_internals.index_in_pool()
        # Not signal.signal, which raises and catches two exceptions to look for enum members.
        previous = _signal.signal(signal.SIGALRM, self._interrupt)
        try:
            try:
                if child is not None:
                    watchdog.arm(child, self._deadline)
                signal.setitimer(signal.ITIMER_REAL, self._left())
                return self._finish(function())
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        finally:  # Apart, because the alarm may go off inside the block above.
            _signal.signal(signal.SIGALRM, previous)
            coroutines.wait_for_threads()
            if child is not None:
                watchdog.disarm(child)

    def _left(self) -> float:
        return max(self._deadline - monotonic(), 0.001)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        self.expired = True
        raise AttemptTimeout

    def _finish(self, value: object) -> object:
        if not is_awaitable(value):
            return value
        if self._before_async:
            self._before_async()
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
