"""The rows that a run's log is made of. None is ever changed in memory; it is replaced.

Times are seconds since the epoch on PostgreSQL's clock. `seq` numbers what happens to a run in
the order it was recorded, and the latest number is the run's version.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sagaflow.core.log.address import Address
from sagaflow.core.log.contract import Contract
from sagaflow.core.log.states import WRITE_CONFLICT, EntryType, Kind, Outcome, Reason
from sagaflow.core.text.printing import ErrorInfo


class Report(NamedTuple):
    """How an attempt ended, as its worker tells it."""

    outcome: Outcome
    result: str | None = None
    error: ErrorInfo | None = None
    retry_after: float | None = None
    conclusive: bool = False
    error_summary: str | None = None  # What may be said of `error` outside the database.


class Attempt(NamedTuple):
    """One call of an action or of its `verify`: its claim, its lease, and then its report."""

    seq: int
    id: str  # The fencing token.
    address: Address
    kind: Kind
    action: str
    number: int
    key: str
    contract: Contract
    queue: str
    worker: str
    started_at: float
    lease_until: float
    overdue: bool = False  # Seen running after its deadline.
    lost_at: float | None = None
    end_seq: int | None = None
    ended_at: float | None = None
    outcome: Outcome | None = None
    result: str | None = None
    error: ErrorInfo | None = None
    retry_after: float | None = None
    conclusive: bool = False
    error_summary: str | None = None

    @property
    def deadline(self) -> float:
        return self.started_at + self.contract.timeout

    @property
    def met_write_conflict(self) -> bool:
        error = self.error
        return bool(error and error.type == WRITE_CONFLICT and self.outcome is Outcome.TRY_AGAIN)

    @property
    def over_at(self) -> float:
        """When it stopped, or must have, as far as anyone knows."""
        if self.ended_at is not None:
            return self.ended_at
        return self.lease_until if self.overdue else self.deadline

    def ended(self, report: Report, seq: int | None, at: float | None) -> "Attempt":
        return self._replace(end_seq=seq, ended_at=at, **report._asdict())


class Entry(NamedTuple):
    """A turning point of a run that is not an attempt: a rollback, a signal, a wait or a move."""

    type: EntryType
    address: Address | None = None
    data: Mapping[str, Any] = {}
    seq: int = 0
    at: float = 0


class DeadLetterRow(NamedTuple):
    """Something that needs a person, or did."""

    seq: int
    address: Address
    action: str
    reason: Reason
    detail: str
    parks: bool
    opened_at: float
    resolved_at: float | None = None


class Wake(NamedTuple):
    """A note that a worker on one queue must look at the run from `due_at` on."""

    due_at: float
    sent_at: float | None = None
