"""What a worker's loop needs of its process: ids, leases, and the call of the user's function."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from random import Random
from typing import Any

from sagaflow.core.declare.context import Context
from sagaflow.core.declare.definitions import Action
from sagaflow.core.errors import DatabaseUnavailable, SagaflowError
from sagaflow.core.log.log import Attempt, Log, Report
from sagaflow.core.log.states import Kind, Outcome
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.rules.holding import failure_of
from sagaflow.core.text.ids import uuid_text
from sagaflow.runtime.calls.call import call
from sagaflow.runtime.calls.timeouts import TimeLimit
from sagaflow.settings import Settings
from sagaflow.store import leases, providers
from sagaflow.store.db.database import Database
from sagaflow.store.db.per_process import PerProcess
from sagaflow.store.runs import Loaded

logger = logging.getLogger("sagaflow")

_TIME_TO_STOP = 0.5  # An attempt that is being interrupted at its deadline is not yet overdue.
_MOST_COUNTED = 10  # In one round. Each is a commit, and other leases are due.


@dataclass(eq=False, slots=True)
class Lease:
    """One attempt that this process runs."""

    run_id: str
    seq: int
    deadline: float  # Like `renewed`, on the local monotonic clock.
    renewed: float
    calling: bool = True
    uncounted: tuple[Log, Attempt] | None = None  # Until its provider hears that it is overdue.


class LeaseKeeper:
    """A thread with its own connection, which a quick attempt never needs."""

    def __init__(self, database: Database, duration: float, shared: Database) -> None:
        """`shared` is the worker's pool, idle during a call, for a server that has no room left."""
        self._database = database
        self._shared = shared
        self._duration = duration
        self._held: set[Lease] = set()
        self._started = threading.Lock()

    @contextmanager
    def holding(self, run: Loaded, attempt: Attempt) -> Iterator[Lease]:
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._keep, name="sagaflow-leases", daemon=True).start()
        time_left, now = attempt.deadline - run.clock.latest(), time.monotonic()
        self._held.add(lease := Lease(run.log.id, attempt.seq, now + time_left, now))
        lease.uncounted = run.log, attempt
        try:
            yield lease
        finally:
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
        overdue = [each for each in due if now > each.deadline + _TIME_TO_STOP and each.calling]
        if overdue:
            attempts = [(lease.run_id, lease.seq) for lease in overdue]
            leases.report_overdue(database, attempts, self._duration)
        for lease in [each for each in overdue if each.uncounted][:_MOST_COUNTED]:
            _count_as_timeout(database, lease)
        for lease in due:
            lease.renewed = now


def _count_as_timeout(database: Database, lease: Lease) -> None:
    """A call that cannot be stopped may never report, and its provider would never be down."""
    if lease.uncounted:
        (log, attempt), lease.uncounted = lease.uncounted, None
        report = Report(Outcome.TIMEOUT, error_summary="Timeout")
        action = Evidence(log, attempt.address, None, attempt.deadline)
        if failure := failure_of(action, attempt.ended(report, None, attempt.deadline)):
            providers.note_failure(database, log.id, attempt.seq, failure)


class Runner:
    """The runner of real attempts."""

    # After this long a run goes to the back of its queue, which keeps things fair and a warm
    # shutdown short.
    seconds_per_message: float = 1
    on_greenlets = False

    def __init__(self, settings: Settings, database: Database) -> None:
        self._renewals = renewals = Database(settings.database_url.get_secret_value())
        # An id need only be unique, and `uuid4` would give up the GIL to ask the system.
        self._dice = PerProcess(Random)
        self._leases = PerProcess(lambda: LeaseKeeper(renewals, settings.lease, database))

    def new_id(self) -> str:
        return uuid_text(self._dice.get().getrandbits(128))

    def holding(self, run: Loaded, attempt: Attempt) -> AbstractContextManager[Lease]:
        """Surrounds an attempt, from before its call until its report is committed."""
        return self._leases.get().holding(run, attempt)

    def call(
        self, action: Action[Any, Any], kind: Kind, ctx: Context[Any], log: Log, limit: TimeLimit
    ) -> tuple[Report, BaseException | None]:
        return call(action, kind, ctx, log, limit)

    def close(self) -> None:
        self._renewals.close()
