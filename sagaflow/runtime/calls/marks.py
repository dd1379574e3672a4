"""Puts an attempt's mark on the processes that it starts, and keeps the reaper told of it."""

import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sagaflow.runtime.calls import reaper

_RLIMIT_LOCKS = 10  # The resource module has no name for it.
_UNLIMITED = -1

if sys.platform == "linux":
    import resource

    _UNMARKED = resource.getrlimit(_RLIMIT_LOCKS)
    AVAILABLE = _UNMARKED[1] == _UNLIMITED
else:
    AVAILABLE = False


class Marks:
    """The marks of one worker process. Its reaper starts with the first, so most have none."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._deadlines: dict[int, float] = {}
        self._reaper: int | None = None
        self._pipe: int | None = None

    @property
    def shelter(self) -> int | None:
        """The reaper's process group, which a signal to the worker's group does not reach."""
        return self._reaper

    def issue(self, deadline: float) -> int:
        """Its bearers are killed at the deadline, on the monotonic clock, or when we die."""
        mark = 2**62 + secrets.randbits(61)
        with self._lock:
            self._deadlines[mark] = deadline
            self._tell(f"{mark} {deadline}\n")
        return mark

    def withdraw(self, mark: int) -> None:
        with self._lock, suppress(OSError):  # A reaper that cannot be started kills nothing.
            del self._deadlines[mark]
            self._tell(f"{mark}\n")

    @contextmanager
    def passing_on(self, mark: int | None) -> Iterator[None]:
        """Limits belong to the whole process, so its threads start their children in turn."""
        with self._lock:
            before = resource.getrlimit(_RLIMIT_LOCKS)
            try:
                put(mark)
                yield
            finally:
                resource.setrlimit(_RLIMIT_LOCKS, before)

    def abandon(self) -> None:
        """In a forked child, whose copy of the pipe would hide our death from the reaper."""
        pipe, self._pipe = self._pipe, None
        if pipe is not None:
            os.close(pipe)

    def _tell(self, line: str) -> None:
        if self._pipe is not None:
            with suppress(BrokenPipeError):
                os.write(self._pipe, line.encode())
                return
            self.abandon()
        pipe = self._start_reaper()
        for mark, deadline in self._deadlines.items():
            os.write(pipe, f"{mark} {deadline}\n".encode())

    def _start_reaper(self) -> int:
        import posix  # Its functions are not those that `offspring` or gevent replaces.

        if self._reaper:
            with suppress(ChildProcessError):
                posix.waitpid(self._reaper, os.WNOHANG)
        theirs, self._pipe = os.pipe()
        try:
            with self.passing_on(None):
                # It must outlive a signal to our group, or to every process of our service.
                self._reaper = posix.posix_spawn(
                    sys.executable,
                    [sys.executable, "-I", "-S", reaper.__file__],
                    os.environ,
                    file_actions=[(os.POSIX_SPAWN_DUP2, theirs, 0)],
                    setpgroup=0,
                    setsigmask=(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
                )
        finally:
            os.close(theirs)
        return self._pipe


def put(mark: int | None, pid: int = 0) -> None:
    """On a process that is already running: this one, by default."""
    with suppress(ProcessLookupError, PermissionError):
        resource.prlimit(pid, _RLIMIT_LOCKS, (mark, _UNLIMITED) if mark else _UNMARKED)
