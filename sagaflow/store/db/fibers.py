"""Lets many runs share one thread, with no second, async copy of the worker's loop.

A fiber is ordinary code in a greenlet, on the thread of an event loop. Wherever it would block, it
gives the thread back to the loop. Outside a fiber, each function here simply blocks.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextvars import Context, ContextVar, copy_context
from typing import NamedTuple, TypeVar

from greenlet import getcurrent, greenlet

T = TypeVar("T")

# True in a fiber, and in what it hands to tasks and threads.
among_many = ContextVar("sagaflow_among_many", default=False)


class Home(NamedTuple):
    """The event loop of some fibers, and the threads that block for them."""

    loop: asyncio.AbstractEventLoop
    threads: Executor
    statements: Executor  # Only a few, since each takes a connection.


class Fiber(greenlet):
    """Create it on the loop's thread, outside any other. `switch` starts and resumes it."""

    def __init__(self, home: Home, work: Callable[[], None]) -> None:
        super().__init__(work)
        self.home = home
        self.gr_context = context = copy_context()
        context.run(among_many.set, True)


def current() -> Fiber | None:
    running = getcurrent()
    return running if type(running) is Fiber else None


class Waiter:
    """One wait of the fiber or the thread that creates it."""

    __slots__ = ("fiber", "lock")

    def __init__(self) -> None:
        self.fiber = current()
        if self.fiber is None:
            self.lock = threading.Lock()
            self.lock.acquire()

    def wait(self) -> None:
        if self.fiber is None:
            self.lock.acquire()
        elif hub := self.fiber.parent:
            hub.switch()

    def wake_here(self) -> None:
        """From a callback of the fiber's own loop."""
        if self.fiber is None:
            self.lock.release()
        else:
            self.fiber.switch()


def wake(waiters: Iterable[Waiter]) -> None:
    """From any other thread. The fibers among them must have one home."""
    fibers = []
    for waiter in waiters:
        if waiter.fiber is None:
            waiter.lock.release()
        else:
            fibers.append(waiter.fiber)
    if fibers:
        fibers[0].home.loop.call_soon_threadsafe(_resume, fibers)


def _resume(fibers: list[Fiber]) -> None:
    for fiber in fibers:
        fiber.switch()


def sleep(seconds: float) -> None:
    if (fiber := current()) is None:
        return time.sleep(seconds)
    fiber.home.loop.call_later(seconds, (waiter := Waiter()).wake_here)
    return waiter.wait()


def off_loop(work: Callable[[], T]) -> T:
    """For whatever may block. It gets a copy of the context."""
    return work() if (fiber := current()) is None else _on(fiber.home.threads, work)


def with_connection(work: Callable[[], T]) -> T:
    """The same, for work that needs one of the pool's connections."""
    return work() if (fiber := current()) is None else _on(fiber.home.statements, work)


def _on(threads: Executor, work: Callable[[], T]) -> T:
    # From an empty context, or it would pass for a job that the attempt has started.
    context, waiter = copy_context(), Waiter()
    future = Context().run(lambda: threads.submit(lambda: context.run(work)))
    future.add_done_callback(lambda _: wake([waiter]))
    waiter.wait()
    return future.result()
