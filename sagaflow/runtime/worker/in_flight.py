"""The runs that one process has on its shared event loop, and what a shutdown does with them.

A message's task hands such runs over and returns, so Celery does not know of them. Nothing is lost
by that: until its claim is committed a run still has its wake, and from then on its lease.
"""

import asyncio
import math
import mmap
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic

from sagaflow.runtime.broker import celery_internals
from sagaflow.runtime.calls.shared_loop import SharedLoop
from sagaflow.settings import Settings
from sagaflow.store.db.fibers import Fiber, Home

# A run keeps its place for this long, where on a pool's slot it would for a second. There are many
# places, so others seldom wait for one, and a shutdown does not have to.
SECONDS_IN_FLIGHT = 10
_LOOK_AGAIN = 0.02
_LARGEST_PORTION = 50


class Shutdown:
    """How a worker is ending. Its main process writes this, in memory that its forks share."""

    def __init__(self) -> None:
        self._gives_up_at = memoryview(mmap.mmap(-1, 8)).cast("d")  # Or 0, while it runs.

    def begin(self, patience: float = math.inf) -> None:
        self._gives_up_at[0] = min(self._gives_up_at[0] or math.inf, monotonic() + patience)

    @property
    def has_begun(self) -> bool:
        return self._gives_up_at[0] > 0

    @property
    def gives_up(self) -> bool:
        return 0 < self._gives_up_at[0] <= monotonic()


class InFlight:
    """One process's `async_concurrency` places. It starts nothing until one is used."""

    def __init__(self, settings: Settings, shutdown: Shutdown) -> None:
        self._settings, self._shutdown = settings, shutdown
        self._places = self._free = settings.async_concurrency
        # Whoever waits is woken for a good many places, and otherwise looks by itself.
        self._many = max(self._places // 10, 1)
        self._changed = threading.Condition()
        self._closed = False
        self._begun = 0
        self._admitted: deque[Callable[[], None]] = deque()
        self._home: Home | None = None
        self._loop: SharedLoop | None = None

    @property
    def is_closing(self) -> bool:
        return self._closed or self._shutdown.has_begun

    def loop(self) -> SharedLoop:
        return self._loop or self._start_loop()

    def _start_loop(self) -> SharedLoop:
        with self._changed:
            if self._loop is None:
                (loop := SharedLoop()).start()
                self._loop = loop
            return self._loop

    def begin(self, work: Callable[[], None], until: float) -> bool:
        """False if no place came free in time, or the process is ending. `work` must not raise."""
        with self._changed:
            if not self.wait_for_room(until):
                return False
            self._free, self._begun = self._free - 1, self._begun + 1
            self._admitted.append(work)
            # Each call of this costs the GIL, so those that come meanwhile go with it.
            is_first = len(self._admitted) == 1
        if is_first:
            self.loop().call_soon_threadsafe(self._start_fibers)
        return True

    def next_portion(self) -> int:
        """How many runs to take from the table at once: more, the faster they have been begun."""
        begun, self._begun = self._begun, 0
        return max(min(2 * begun, self._many, _LARGEST_PORTION), 1)

    def wait_for_room(self, until: float) -> bool:
        with self._changed:
            while not self._free and not self.is_closing and monotonic() < until:
                self._changed.wait(_LOOK_AGAIN)
            return self._free > 0 and not self.is_closing

    def finish(self) -> None:
        """Waits until the attempts in hand are recorded. Their runs go on elsewhere."""
        with self._changed:
            self._closed = True
            while self._free < self._places and not self._shutdown.gives_up:
                self._changed.wait(_LOOK_AGAIN)
        if self._loop and celery_internals.index_in_pool() is None:
            self._loop.call_soon_threadsafe(self._loop.release_threads)

    def _start_fibers(self) -> None:
        self._home = self._home or Home(
            asyncio.get_running_loop(),
            ThreadPoolExecutor(2 * self._places, "sagaflow-aside"),
            # The rest of the pool is for the shared commits, and for the pool's own slots.
            ThreadPoolExecutor(max(self._settings.pool_size // 2 - 1, 1), "sagaflow-statements"),
        )
        with self._changed:
            admitted, self._admitted = self._admitted, deque()
        for work in admitted:
            Fiber(self._home, partial(self._hold_a_place, work)).switch()

    def _hold_a_place(self, work: Callable[[], None]) -> None:
        try:
            work()
        finally:
            with self._changed:
                self._free += 1
                if self._free == self._many:
                    self._changed.notify_all()
