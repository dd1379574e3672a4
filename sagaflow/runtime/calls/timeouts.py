"""Ends a call at its deadline, and what a failed call has started, as far as the pool allows."""

import asyncio
import importlib
import inspect
import logging
import math
import signal
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from types import FrameType
from typing import NamedTuple

from sagaflow.core.declare.annotations import is_awaitable
from sagaflow.runtime.broker import celery_internals
from sagaflow.runtime.calls import coroutines, watchdog
from sagaflow.runtime.calls.offspring import Offspring
from sagaflow.runtime.calls.shared_loop import SharedCall, SharedLoop
from sagaflow.store.db import fibers

logger = logging.getLogger("sagaflow")

# What `signal.signal` wraps. The wrapper's look-ups in enums cost more than a quick step.
_set_handler = importlib.import_module("_signal").signal

_TO_UNWIND = 0.3  # What a thread gets before its process is ended for it.
# Where no process can be ended, a thread that lasts this long is taken for a library's own.
_FOR_THREADS = 300
_FOR_DAEMONS = 30


class AttemptTimeout(BaseException):
    """What interrupts a late call. Not an Exception, so `except Exception` cannot swallow it."""


class Sharing(NamedTuple):
    """How an attempt's coroutine goes to the event loop that its process's actions share."""

    loop: Callable[[], SharedLoop]
    name: str
    begin_within: float  # Infinite if the function may have done something before it gave that.
    feels_at_home: Callable[[], bool] | None = None  # Asked there. If not, it runs where it is.


class _NotBegun(Exception):
    """The shared loop has left a coroutine as it was."""


class TimeLimit:
    """The time limit of one attempt. `call` belongs inside its `with`.

    `expired` stays true whatever the call does with the interruption.
    """

    def __init__(self, seconds: float, *, interrupt: bool, sharing: Sharing | None = None) -> None:
        """Signals are for a worker's own processes, and only the main thread receives them."""
        self.expired = False
        self.too_late = False  # The shared loop did not begin the call in time, and never will.
        self._created = monotonic()
        self._deadline = self._created + seconds
        self._sharing = sharing
        self._shared: SharedCall | None = None
        self._in_worker = interrupt
        self._alarm = interrupt and threading.current_thread() is threading.main_thread()
        self._child = celery_internals.index_in_pool() if self._alarm else None
        self._watchdog = watchdog.Alarm(self._child)
        self._retiring = False

    def __enter__(self) -> None:
        # Where the call is not interrupted, it could take a killed tool for one that had finished.
        self._offspring = Offspring(kill_at=self._deadline if self._alarm else math.inf)
        if self._in_worker:
            self._offspring.__enter__()
        self._watchdog.set(self._deadline)

    def __exit__(self, interruption: type[BaseException] | None, *_: object) -> None:
        try:
            if not self._retiring:
                coroutines.wait_for_threads()
                if self._shared:
                    self._shared.jobs.finish()
        finally:
            self._watchdog.clear()
            if self._in_worker:
                self._offspring.__exit__(interruption)

    def call(self, function: Callable[[], object]) -> object:
        if not self._alarm:
            return self._finish(function())
        previous = _set_handler(signal.SIGALRM, self._interrupt)
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, self._left())
                return self._finish(function())
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        finally:  # Apart, because the alarm may go off inside the block above.
            _set_handler(signal.SIGALRM, previous)
            if self._offspring.mark and monotonic() >= self._deadline:
                self.expired = True  # The reaper may have come before the alarm.

    def end_offspring(self, *, threads_matter: bool) -> bool:
        """After a call that failed. True if only the end of this process can end the rest."""
        offspring = self._offspring
        if not (offspring.mark or offspring.jobs or offspring.strands):
            return False
        return fibers.off_loop(partial(self._end_offspring, threads_matter))

    def _end_offspring(self, threads_matter: bool) -> bool:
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
            self._watchdog.clear()  # We alone can say that an unkillable one still runs.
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
        if self._sharing:
            with suppress(_NotBegun):
                return self._finish_shared(value, self._sharing)
            if self.too_late:
                return None
            self._watchdog.set(self._deadline)
        if self._alarm:
            signal.setitimer(signal.ITIMER_REAL, self._left() + coroutines.CANCEL_TIME)
        return coroutines.run(self._within_time(value))

    def _finish_shared(self, awaitable: Awaitable[object], sharing: Sharing) -> object:
        at_home = None

        async def begin() -> object:
            nonlocal at_home
            if monotonic() < self._created + sharing.begin_within:
                at_home = sharing.feels_at_home is None or sharing.feels_at_home()
            if not at_home:
                raise _NotBegun
            return await _to_the_end(awaitable)

        if self._alarm:  # The loop keeps the time now.
            signal.setitimer(signal.ITIMER_REAL, 0)
            self._watchdog.clear()
        self._shared = call = SharedCall(sharing.loop(), sharing.name, self._deadline)
        try:
            return call.run(begin())
        finally:
            self.expired |= call.expired
            self.too_late = at_home is None and sharing.begin_within < math.inf
            if at_home is None and inspect.iscoroutine(awaitable):
                awaitable.close()

    async def _within_time(self, awaitable: Awaitable[object]) -> object:
        limit = asyncio.timeout(self._left())
        try:
            async with limit:
                return await _to_the_end(awaitable)
        finally:
            self.expired |= limit.expired()


async def _to_the_end(awaitable: Awaitable[object]) -> object:
    value = await awaitable
    # `return call()`, without its await. Other awaitables may give themselves for ever.
    while inspect.iscoroutine(value) or asyncio.isfuture(value):
        value = await value
    return value
