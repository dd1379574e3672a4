"""Runs an `async def` action from a worker's synchronous code, and leaves none of it running."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import partial
from typing import Any

from sagaflow.store.db import fibers

CANCEL_TIME = 0.4  # What a cancelled coroutine gets to unwind in, before it is interrupted again.
_BETWEEN_LOOKS = 0.02

_threads = threading.local()


class Jobs:
    """What coroutines have handed to threads, which a cancel does not stop."""

    def __init__(self) -> None:
        self._running: set[Future[Any]] = set()
        self._own_threads: ThreadPoolExecutor | None = None

    def submit(self, executor: Executor | None, *job: Any) -> Future[Any]:
        if executor is None:
            self._own_threads = self._own_threads or ThreadPoolExecutor(None, "sagaflow-async")
            executor = self._own_threads
        self._running.add(future := executor.submit(*job))
        future.add_done_callback(self._running.discard)
        return future

    def begun(self) -> list[Future[Any]]:
        """Those that are running. The others never will."""
        return [job for job in self._running.copy() if not (job.cancel() or job.done())]

    def finish(self) -> None:
        """Waits for them, and lets its own threads go."""
        if self._running and (begun := self.begun()):
            fibers.off_loop(partial(wait, begun))
        if self._own_threads:
            self._own_threads.shutdown(wait=False)


class _Loop(asyncio.SelectorEventLoop):
    """An event loop that knows its jobs."""

    def __init__(self) -> None:
        super().__init__()
        self.jobs = Jobs()

    def run_in_executor(  # type: ignore[override]
        self, executor: Executor | None, function: Callable[..., Any], *arguments: Any
    ) -> "asyncio.Future[Any]":
        return asyncio.wrap_future(self.jobs.submit(executor, function, *arguments), loop=self)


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
    while hasattr(_threads, "loop") and _threads.loop.jobs.begun():
        serve_threads(_BETWEEN_LOOKS)


def serve_threads(seconds: float) -> None:
    """Sleeps. A thread that has called back into our stopped loop would otherwise never end."""
    if hasattr(_threads, "loop"):
        run(asyncio.sleep(seconds))
    else:
        time.sleep(seconds)
