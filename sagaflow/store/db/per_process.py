"""State that a forked child must not share with its parent: sockets, threads and locks."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value that each process creates for itself, on first use."""

    def __init__(self, create: Callable[[], T]) -> None:
        """`create` must be cheap and open nothing: when threads race, all but one are dropped."""
        self._create = create
        # A parent's entry stays, so that collecting it cannot close the parent's sockets.
        self._by_pid: dict[int, T] = {}

    def get(self) -> T:
        pid = os.getpid()
        if pid not in self._by_pid:
            self._by_pid.setdefault(pid, self._create())
        return self._by_pid[pid]
