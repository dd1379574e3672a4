"""The event loop that a process's `async def` actions share, and what keeps them apart on it.

Each call knows the tasks and the jobs that it has started, and has ended only when they have. Every
step of those tasks passes the call's deadline first. So however long other code has blocked the
loop, a late call is cancelled before it can do anything more.
"""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Executor
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from time import monotonic
from typing import Any

from sagaflow.runtime.broker.celery_internals import CurrentTask
from sagaflow.runtime.calls.blocking import BlockWatch
from sagaflow.runtime.calls.coroutines import CANCEL_TIME, Jobs
from sagaflow.runtime.calls.error_summaries import frames_of
from sagaflow.store.db import fibers

logger = logging.getLogger("sagaflow")

_BETWEEN_LOOKS = 0.02

_call: ContextVar["SharedCall | None"] = ContextVar("sagaflow_call", default=None)


class SharedLoop(asyncio.SelectorEventLoop):
    """It runs on a thread of its own, from `start` until the process ends."""

    def start(self) -> None:
        self.watch = BlockWatch()
        self.calls: set[SharedCall] = set()
        self._next_look: asyncio.TimerHandle | None = None
        self.set_exception_handler(_log_without_values)
        threading.Thread(target=self._keep_running, name="sagaflow-loop", daemon=True).start()

    def _keep_running(self) -> None:
        self.watch.start()
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # Of one task, which keeps it.
                self.run_forever()

    def look_at_calls_by(self, moment: float) -> None:
        """One timer for all, since one for each would cost every call and is seldom needed."""
        if self._next_look is None or moment < self._next_look.when():
            if self._next_look:
                self._next_look.cancel()
            self._next_look = self.call_at(moment, self._look_at_calls, context=Context())

    def _look_at_calls(self) -> None:
        now, self._next_look = monotonic(), None
        for call in [each for each in self.calls if each.cancel_at <= now]:
            call.on_time_up()
        if self.calls:
            soonest = min(each.cancel_at for each in self.calls)
            self.look_at_calls_by(max(soonest, now + _BETWEEN_LOOKS))

    def release_threads(self) -> None:
        """Cancels the calls that a thread waits for, since Python would wait for those to exit."""
        for call in [each for each in self.calls if each.has_a_thread]:
            call.cancel()

    def create_task(self, coro: Any, **options: Any) -> "asyncio.Task[Any]":
        """A task with an empty context is no call's."""
        context = options.get("context")
        call = _call.get() if context is None else context.get(_call)
        if call is None or not call.open or not asyncio.iscoroutine(coro):
            return super().create_task(coro, **options)
        return call.adopt(super().create_task(_Steps(coro, call), **options))

    def run_in_executor(  # type: ignore[override]
        self, executor: Executor | None, function: Callable[..., Any], *arguments: Any
    ) -> "asyncio.Future[Any]":
        # A name look-up has no effect, and must not cost each call a thread.
        if (call := _call.get()) is None or not call.open or function is socket.getaddrinfo:
            return super().run_in_executor(executor, function, *arguments)
        return asyncio.wrap_future(call.jobs.submit(executor, function, *arguments), loop=self)


def _log_without_values(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    error = context.get("exception")
    what = type(error).__name__ + frames_of(error) if error else context["message"]
    logger.error("Unhandled on the event loop: %s", what)


class SharedCall:
    """One attempt's coroutine on the shared loop. Create it where the attempt's task runs."""

    def __init__(self, loop: SharedLoop, name: str, deadline: float) -> None:
        self.loop, self.name, self.deadline = loop, name, deadline
        self.cancel_at = deadline
        self.celery_task = CurrentTask()
        self.open = True
        self.expired = False
        self._tasks: set[asyncio.Task[Any]] = set()
        self.jobs = Jobs()  # Its own, so that it waits behind no other and shares no connection.
        self._main: asyncio.Task[object] | None = None
        self._waiter = fibers.Waiter()
        self.has_a_thread = self._waiter.fiber is None

    def run(self, coroutine: Coroutine[Any, Any, object]) -> object:
        """Waits for it, and until what it has left running is cancelled."""
        context = copy_context()
        context.run(_call.set, self)
        if self.has_a_thread:
            self.loop.call_soon_threadsafe(self._begin, coroutine, context)
        else:
            self._begin(coroutine, context)
        try:
            self._waiter.wait()
        except BaseException:  # A signal, in a pool's child.
            self.loop.call_soon_threadsafe(self.expire)
            if self.open:
                self._waiter.wait()
            raise
        assert self._main is not None
        main, self._main = self._main, None
        return main.result()

    def adopt(self, task: "asyncio.Task[Any]") -> "asyncio.Task[Any]":
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def expire(self) -> bool:
        """Cancels its tasks, except one that is taking a step. False if it is too late for that."""
        if self.expired or self._main is None or self._main.done():
            return False
        self.expired = True
        self.cancel()
        return True

    def cancel(self) -> None:
        for task in self._tasks - {asyncio.current_task(self.loop)}:
            task.cancel()
        self.cancel_at = monotonic() + CANCEL_TIME
        self.loop.look_at_calls_by(self.cancel_at)

    def on_time_up(self) -> None:
        """A task that will not end is never abandoned in doubt: it may be waiting for a thread."""
        main = self._main
        if main and main.done() and not (main.cancelled() or main.exception() or self.expired):
            self._close()  # It has returned, and so said that it is done.
        elif not self.expire():
            self.cancel()

    def _begin(self, coroutine: Coroutine[Any, Any, object], context: Context) -> None:
        self.loop.calls.add(self)
        self.loop.look_at_calls_by(self.deadline)
        self._main = self.loop.create_task(coroutine, context=context)

    def _ended(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        if self._main is None or not (self.open and self._main.done()):
            return
        if not self._tasks:
            self._close()
        elif task is self._main:
            self.cancel()  # What it has left running must not have its effect later.

    def _close(self) -> None:
        self.open = False
        self.loop.calls.discard(self)
        self._waiter.wake_here()


class _Steps(Coroutine[Any, Any, Any]):
    """The coroutine of one of a call's tasks, as the task drives it."""

    __slots__ = ("_call", "_coroutine")

    def __init__(self, coroutine: Coroutine[Any, Any, Any], call: SharedCall) -> None:
        self._coroutine, self._call = coroutine, call

    def send(self, value: object) -> Any:
        return self._step(self._coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self._coroutine.throw, *error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)  # Debuggers and anyio look at its frame.

    def _step(self, advance: Callable[..., Any], *given: object) -> Any:
        call, now = self._call, monotonic()
        if now >= call.deadline and call.expire():
            advance, given = self._coroutine.throw, (asyncio.CancelledError(),)
        watch = call.loop.watch
        watch.begin(call.name, now, call.deadline)
        try:
            with call.celery_task:
                return advance(*given)
        finally:
            watch.end()
