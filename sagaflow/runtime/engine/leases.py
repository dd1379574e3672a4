"""Keeps the leases of the attempts that this process runs."""

import logging
import threading
import time
from dataclasses import dataclass

from sagaflow.core.errors import DatabaseUnavailable, SagaflowError
from sagaflow.store import leases
from sagaflow.store.db.database import Database

logger = logging.getLogger("sagaflow")

_TIME_TO_STOP = 0.5  # An attempt that is being interrupted at its deadline is not yet overdue.


@dataclass(eq=False, slots=True)
class Lease:
    """One attempt that this process runs."""

    run_id: str
    seq: int
    deadline: float  # Like `renewed`, on the local monotonic clock.
    renewed: float
    calling: bool = True


class LeaseKeeper:
    """A thread with its own connection, which a quick attempt never needs."""

    def __init__(self, database: Database, duration: float, shared: Database) -> None:
        """`shared` is the worker's pool, idle during a call, for a server that has no room left."""
        self._database = database
        self._shared = shared
        self._duration = duration
        self._held: set[Lease] = set()
        self._started = threading.Lock()

    def hold(self, run_id: str, seq: int, time_left: float) -> Lease:
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._keep, name="sagaflow-leases", daemon=True).start()
        now = time.monotonic()
        lease = Lease(run_id, seq, now + time_left, now)
        self._held.add(lease)
        return lease

    def release(self, lease: Lease) -> None:
        self._held.discard(lease)

    def _keep(self) -> None:
        while True:
            time.sleep(min(self._duration / 8, 1))
            try:
                try:
                    self._renew(self._database)
                except DatabaseUnavailable:
                    self._renew(self._shared)
            except SagaflowError as error:
                logger.warning("Leases were not renewed: %s", error)

    def _renew(self, database: Database) -> None:
        now = time.monotonic()
        due = [lease for lease in self._held.copy() if now - lease.renewed >= self._duration / 8]
        in_time = [lease for lease in due if now <= lease.deadline + _TIME_TO_STOP]
        if in_time:
            attempts = [(lease.run_id, lease.seq) for lease in in_time]
            leases.renew(database, attempts, self._duration)
        for lease in due:
            if now > lease.deadline + _TIME_TO_STOP and lease.calling:
                leases.report_overdue(database, lease.run_id, lease.seq, self._duration)
            lease.renewed = now
