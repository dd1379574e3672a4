"""Runs an `async def` action from a worker's synchronous code, and leaves none of it running."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any

_threads = threading.local()


class _Loop(asyncio.SelectorEventLoop):
    """An event loop that knows what it handed to threads, which a cancel does not stop."""

    def __init__(self) -> None:
        super().__init__()
        self._own_threads = ThreadPoolExecutor(thread_name_prefix="sagaflow-async")
        self.handed_over: set[Future[Any]] = set()

    def run_in_executor(  # type: ignore[override]
        self, executor: Executor | None, function: Callable[..., Any], *arguments: Any
    ) -> "asyncio.Future[Any]":
        future = (executor or self._own_threads).submit(function, *arguments)
        self.handed_over.add(future)
        future.add_done_callback(self.handed_over.discard)
        return asyncio.wrap_future(future, loop=self)


def run(coroutine: Coroutine[Any, Any, object]) -> object:
    if asyncio._get_running_loop():  # Only with task_always_eager, called from async code.
        with ThreadPoolExecutor(1) as helper:
            return helper.submit(copy_context().run, asyncio.run, coroutine).result()
    # One loop for each thread, because async clients are tied to the loop they first ran on.
    if not hasattr(_threads, "loop"):
        _threads.loop = _Loop()
    loop: _Loop = _threads.loop
    try:
        return loop.run_until_complete(coroutine)
    finally:
        # What the call left running must not have its effect during some later attempt.
        if leftovers := asyncio.all_tasks(loop):
            for task in leftovers:
                task.cancel()
            loop.run_until_complete(asyncio.gather(*leftovers, return_exceptions=True))


def wait_for_threads() -> None:
    """An attempt has not ended while a call that it made in a thread goes on."""
    if loop := getattr(_threads, "loop", None):
        wait([future for future in loop.handed_over.copy() if not future.cancel()])
