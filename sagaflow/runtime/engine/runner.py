"""What a worker's loop needs of its process: ids, leases, and the call of the user's function."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from sagaflow.core.declare.context import Context
from sagaflow.core.declare.definitions import Action
from sagaflow.core.log.log import Log
from sagaflow.core.log.rows import Attempt, Report
from sagaflow.core.log.states import Kind
from sagaflow.runtime.calls.call import call
from sagaflow.runtime.calls.timeouts import TimeLimit
from sagaflow.runtime.engine.leases import Lease, LeaseKeeper
from sagaflow.settings import Settings
from sagaflow.store.db.database import Database
from sagaflow.store.db.per_process import PerProcess
from sagaflow.store.runs import Loaded


class Runner:
    """Runs attempts for real."""

    # After this long a run goes to the back of its queue, which keeps things fair and a warm
    # shutdown short.
    seconds_per_message: float = 1
    on_greenlets = False

    def __init__(self, settings: Settings, database: Database) -> None:
        self._renewals = renewals = Database(settings.database_url.get_secret_value())
        self._leases = PerProcess(lambda: LeaseKeeper(renewals, settings.lease, database))

    def new_id(self) -> str:
        return str(uuid4())

    @contextmanager
    def holding(self, run: Loaded, attempt: Attempt) -> Iterator[Lease]:
        """Surrounds an attempt, from before its call until its report is committed."""
        keeper = self._leases.get()
        lease = keeper.hold(run.log.id, attempt.seq, attempt.deadline - run.clock.latest())
        try:
            yield lease
        finally:
            keeper.release(lease)

    def call(
        self, action: Action[Any, Any], kind: Kind, ctx: Context[Any], log: Log, limit: TimeLimit
    ) -> tuple[Report, BaseException | None]:
        return call(action, kind, ctx, log, limit)

    def close(self) -> None:
        self._renewals.close()
