"""What an attempt has started: processes, threads and jobs in executors.

An attempt has not ended while any of them runs. Python keeps no record of who started what, so a
worker wraps the standard library's ways of starting them, and anyio's. That costs an attempt which
starts nothing no system call, and tells it from the other tasks of the same process.
"""

import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import Context, ContextVar
from functools import cache, partial, wraps
from importlib import import_module
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any, NamedTuple

from sagaflow.runtime.calls import coroutines, marks, reaper

_POLL = 0.02
_OWNER = "_sagaflow_owner"  # On a thread, which inherits no context.


class Strand(NamedTuple):
    """A thread or a greenlet. Unlike a job, it may be a library's and never end."""

    name: str
    daemon: bool
    is_alive: Callable[[], bool]


class Offspring:
    """The processes, threads and jobs started inside its `with`, and those that they start."""

    def __init__(self, kill_at: float = math.inf) -> None:
        self.open = True
        self.mark: int | None = None  # Until it starts a process.
        self.jobs: set[Future[Any]] = set()
        self.strands: list[Strand] = []
        self._kill_at = kill_at

    def __enter__(self) -> None:
        if not _wrapped:
            _wrap_the_library()
        self._token = _owner.set(self)

    def __exit__(self, interruption: type[BaseException] | None, *_: object) -> None:
        """Lets go of what still runs. If we were interrupted, it is left to the reaper."""
        _owner.reset(self._token)
        self.open = False
        if self.mark and not interruption:
            _marks.withdraw(self.mark)

    def kill_processes(self) -> bool:
        """Says whether any was running."""
        return self.mark is not None and reaper.kill([self.mark], os.getpid())

    def outlast_processes(self) -> None:
        while self.kill_processes():
            time.sleep(_POLL)

    def outlast_threads(self, *, jobs: float, threads: float, daemons: float) -> list[str]:
        """Waits for each kind until its moment, and names what is still running."""
        while True:
            known = self.jobs.copy(), len(self.strands)
            busy = [("a job", jobs) for job in known[0] if not (job.cancel() or job.done())]
            busy += [
                (f"thread {strand.name!r}", daemons if strand.daemon else threads)
                for strand in self.strands
                if strand.is_alive()
            ]
            # One that ended while we looked may have started another.
            complete = busy or (self.jobs.copy() <= known[0] and len(self.strands) == known[1])
            if complete and all(until <= time.monotonic() for _, until in busy):
                return [name for name, _ in busy]
            coroutines.serve_threads(_POLL)

    def mark_for_child(self) -> int:
        with _marks.passing_on(None):  # For its lock: two of our threads may be the first.
            self.mark = self.mark or _marks.issue(self._kill_at)
        return self.mark


_owner: ContextVar[Offspring | None] = ContextVar("sagaflow_offspring")
_marks = marks.Marks()
# A process pool may serve many attempts, so its processes end only with the worker's.
_of_process_pools = Offspring()
_wrapped = False
_wrapping = threading.Lock()
_in_a_fork = False  # Of an attempt: whatever this process starts inherits the mark unaided.


def _current() -> Offspring | None:
    try:
        owner = _owner.get()
    except LookupError:
        owner = getattr(threading.current_thread(), _OWNER, None)
    return owner if owner and owner.open else None


class _OwnedBy:
    """Not a `contextmanager`, which would write to a job's exception, and fail on a frozen one."""

    def __init__(self, owner: Offspring | None) -> None:
        self._owner = owner

    def __enter__(self) -> None:
        self._token = _owner.set(self._owner)

    def __exit__(self, *_: object) -> None:
        _owner.reset(self._token)


@cache
def import_anyio() -> object:
    """What runs its jobs, if it is installed. An action may import it only as it runs."""
    try:
        module = import_module("anyio._backends._asyncio")
    except ImportError:
        return None
    return getattr(module, "backend_class", module)  # Before anyio 4, the module itself.


def _wrap_the_library() -> None:
    global _wrapped
    with _wrapping:
        if _wrapped:
            return
        _wrap(threading.Thread, "start", _start_thread)
        _wrap(ThreadPoolExecutor, "submit", _submit_to_threads)
        _wrap(ProcessPoolExecutor, "submit", _submit_to_processes)
        if gevent := sys.modules.get("gevent"):
            gevent.Greenlet.add_spawn_callback(_note_greenlet)
        if anyio := import_anyio():
            _wrap(anyio, "run_sync_in_worker_thread", _run_in_anyio_thread)
        if marks.AVAILABLE:
            _wrap(subprocess.Popen, "__init__", _open_process)
            _wrap(BaseProcess, "start", _start_process)
            _wrap_in_os("posix_spawn", _spawn)
            _wrap_in_os("posix_spawnp", _spawn)
            _wrap_in_os("system", _system)
            os.register_at_fork(before=_mark_for_child, after_in_child=_after_fork)
        _wrapped = True


def _wrap(holder: object, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(holder, name)

    @wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs) if _in_a_fork else wrapper(original, *args, **kwargs)

    setattr(holder, name, wrapped)


def _wrap_in_os(name: str, wrapper: Callable[..., Any]) -> None:
    """Also wherever `from os import` has put it."""
    original = getattr(os, name, None)
    for module in list(sys.modules.values()) if original else ():
        holds_it = type(module) is ModuleType and vars(module).get(name) is original
        if holds_it and module.__name__ != "posix":
            _wrap(module, name, wrapper)


def _start_thread(start: Callable[..., None], thread: threading.Thread) -> None:
    if (owner := _current()) and not thread.name.startswith("sagaflow"):
        setattr(thread, _OWNER, owner)
        owner.strands.append(Strand(thread.name, thread.daemon, partial(_is_alive, thread)))
    start(thread)


def _is_alive(thread: threading.Thread) -> bool:
    """Before Python 3.13, an interrupted `join` makes `is_alive` say no of a running thread."""
    return thread in threading.enumerate()


def _note_greenlet(greenlet: Any) -> None:
    if owner := _current():
        greenlet.gr_context = greenlet.gr_context.copy() if greenlet.gr_context else Context()
        greenlet.gr_context.run(_owner.set, owner)
        owner.strands.append(Strand(greenlet.name, True, lambda: not greenlet.dead))


def _submit_to_threads(
    submit: Callable[..., Future[Any]], executor: object, job: Any, /, *args: Any, **kwargs: Any
) -> Future[Any]:
    if (owner := _current()) is None:
        return submit(executor, job, *args, **kwargs)
    with _OwnedBy(None):  # The job is the attempt's, but not the thread that may start for it.
        return _note_job(owner, submit(executor, _run_job, owner, partial(job, *args, **kwargs)))


def _run_job(owner: Offspring, job: Callable[[], object]) -> object:
    with _OwnedBy(owner):
        return job()


async def _run_in_anyio_thread(
    run: Callable[..., Awaitable[object]], function: Any, /, *args: Any, **kwargs: Any
) -> object:
    """anyio has a pool of its own, whose jobs go on after a cancel."""
    if (owner := _current()) is None:
        return await run(function, *args, **kwargs)
    job = _note_job(owner, Future())

    def run_job(*given: object) -> object:
        if not job.set_running_or_notify_cancel():
            raise CancelledError
        try:
            return _run_job(owner, partial(function, *given))
        finally:
            job.set_result(None)

    with _OwnedBy(None):
        return await run(run_job, *args, **kwargs)


def _submit_to_processes(
    submit: Callable[..., Future[Any]], /, *args: Any, **kwargs: Any
) -> Future[Any]:
    if (owner := _current()) is None:
        return submit(*args, **kwargs)
    with _OwnedBy(_of_process_pools):
        future = submit(*args, **kwargs)
    _of_process_pools.strands.clear()
    return _note_job(owner, future)


def _note_job(owner: Offspring, future: Future[Any]) -> Future[Any]:
    owner.jobs.add(future)
    future.add_done_callback(owner.jobs.discard)
    return future


def _mark_for_child() -> int | None:
    owner = None if _in_a_fork else _current()
    return owner.mark or owner.mark_for_child() if owner else None


def _spawn(spawn: Callable[..., object], /, *args: Any, **kwargs: Any) -> object:
    with _marks.passing_on(_mark_for_child()):
        return spawn(*args, **kwargs)


def _open_process(init: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """A SIGTERM to the worker's group must not cut an attempt's tool short."""
    placed = kwargs.get("start_new_session") or kwargs.get("process_group") is not None
    # Outside its terminal's group, a tool that read from the terminal would be stopped.
    if _mark_for_child() and not (placed or os.isatty(0)):
        kwargs["process_group"] = _marks.shelter
    _spawn(init, *args, **kwargs)


def _system(system: Callable[..., int], command: str) -> int:
    """Through `subprocess`, or nobody else could start a process until the command had ended."""
    if _current() is None:
        return system(command)
    code = subprocess.call(command, shell=True, close_fds=False)
    return code << 8 if code >= 0 else -code


def _start_process(start: Callable[..., None], process: BaseProcess) -> None:
    """Marked afterwards: a fork server, which may start with it, serves other tasks as well."""
    mark = _mark_for_child()
    with _marks.passing_on(None):
        start(process)
    if mark and process.pid:
        marks.put(mark, process.pid)


def _after_fork() -> None:
    global _in_a_fork, _marks
    if not _in_a_fork:
        owner = _current()
        marks.put(owner.mark if owner else None)
        _marks.abandon()
        _marks, _in_a_fork = marks.Marks(), owner is not None
