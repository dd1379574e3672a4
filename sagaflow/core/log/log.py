"""Everything that is stored of one run, in memory. A row is never changed; it is replaced.

Times are seconds since the epoch on PostgreSQL's clock. `seq` numbers what happens to a run in
the order it was recorded, and the latest number is the run's version.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from sagaflow.core.log.address import Address
from sagaflow.core.log.contract import Contract
from sagaflow.core.log.plan import WHOLE_RUN, Plan, Scope
from sagaflow.core.log.states import NO_ANSWER, EntryType, Kind, Outcome, Reason, Role, RunState
from sagaflow.core.text.printing import ErrorInfo

# A run's format. Raise it with any change that an older reader would trip on or misjudge: a new
# entry type, plan node, option, value tag or rule. Each save stamps it on the run.
FORMAT = 2
# The error's type when an atomic attempt could not commit because the run's log had moved on.
WRITE_CONFLICT = "Outraced"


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
        """Those are its last fields, in that order. `_replace` would cost each step more."""
        return Attempt._make((*self[: -2 - len(report)], seq, at, *report))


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


class Attempts:
    """A run's attempts by address. With a `base`, it lies over that one and leaves it as it is."""

    def __init__(self, base: "Attempts | None" = None) -> None:
        self._own: dict[Address, list[Attempt]] = {}
        self._under: Mapping[Address, list[Attempt]] = base._all() if base else {}
        self._unanswered: tuple[set[Address], ...] = (set(), *(base._unanswered if base else ()))
        self._parsed: dict[str, list[object]] = base._parsed if base else {}
        self.items_listed: Counter[str] = base.items_listed if base else Counter()
        # Rises with any news that could change what a rollback owes.
        self.step_news: int = base.step_news if base else 0
        # These two leave the base out.
        self.unreported: dict[int, str] = {}  # The id of each that can still change, by `seq`.
        self.met_write_conflict = False

    def __iter__(self) -> Iterator[Attempt]:
        return chain.from_iterable(self._all().values())

    def of(self, address: Address) -> Sequence[Attempt]:
        return self._own.get(address) or self._under.get(address, ())

    def addresses(self) -> Iterable[Address]:
        """In the order of their first attempts."""
        return self._all()

    def unanswered(self) -> set[Address]:
        """Those with an attempt that has been without an answer."""
        return set().union(*self._unanswered)

    def find(self, attempt: Attempt) -> Attempt | None:
        """The same attempt, as it stands here."""
        for each in self.of(attempt.address):
            if each.id == attempt.id:
                return each
        return None

    def items(self, address: Address) -> list[object] | None:
        """The first listing of an `each` that was recorded. Its items are still encoded."""
        listed = [a for a in self.of(address) if a.outcome is Outcome.APPLIED and a.result]
        if not listed:
            return None
        first = min(listed, key=lambda attempt: attempt.end_seq or 0)
        if first.id not in self._parsed:
            self._parsed[first.id] = json.loads(first.result or "")
            self.items_listed[first.action] += len(self._parsed[first.id])
        return self._parsed[first.id]

    def put(self, attempt: Attempt) -> None:
        """Adds it, or replaces an older reading of it."""
        address = attempt.address
        attempts = self._own[address] = self._own.get(address) or [*self._under.get(address, ())]
        if not attempts or attempts[-1].seq < attempt.seq:
            attempts.append(attempt)
        elif attempt in attempts:
            return
        else:
            attempts[[each.seq for each in attempts].index(attempt.seq)] = attempt
        if attempt.end_seq is None:
            self.unreported[attempt.seq] = attempt.id
        else:
            self.unreported.pop(attempt.seq, None)
        if attempt.outcome in NO_ANSWER:
            self._unanswered[0].add(address)
        elif attempt.error and attempt.met_write_conflict:
            self.met_write_conflict = True
        self.step_news += address.role is Role.STEP or attempt.lost_at is not None

    def _all(self) -> Mapping[Address, list[Attempt]]:
        return {**self._under, **self._own} if self._under else self._own


class Entries:
    """A run's entries by address. It lies over a `base` as `Attempts` does."""

    def __init__(self, base: "Entries | None" = None) -> None:
        self._own: dict[Address | None, tuple[Entry, ...]] = {}
        self._under: Mapping[Address | None, tuple[Entry, ...]] = base._all() if base else {}
        self.first: dict[EntryType, Entry] = base.first.copy() if base else {}
        self.count: int = base.count if base else 0

    def __iter__(self) -> Iterator[Entry]:
        return iter(sorted(chain.from_iterable(self._all().values()), key=lambda entry: entry.seq))

    def of(self, address: Address | None) -> Sequence[Entry]:
        return self._own.get(address) or self._under.get(address, ())

    def add(self, entry: Entry) -> None:
        self.count += 1
        self._own[entry.address] = (*self.of(entry.address), entry)
        self.first.setdefault(entry.type, entry)

    def _all(self) -> Mapping[Address | None, tuple[Entry, ...]]:
        return {**self._under, **self._own} if self._under else self._own


@dataclass
class Log:
    """One run's rows. Only the store changes a log, to what it has read or saved."""

    # Fixed by the start.
    id: str
    saga: str
    plan: Plan
    input: str
    secret: str  # Keys derive from it.
    queue: str  # Where the run's own timers wake it.
    created_at: float
    deadline: float | None = None
    trace: str | None = None
    lock: str | None = None
    carried: str | None = None
    # Where it stands.
    state: RunState = RunState.RUNNING
    version: int = 0
    updated_at: float = 0
    idle_since: float | None = None
    pruned_at: float | None = None  # If set, `input` is only a digest and the history is gone.
    lock_holder: str | None = None
    wakes: Mapping[str, Wake] = field(default_factory=dict)  # By queue.
    # What has happened.
    attempts: Attempts = field(default_factory=Attempts)
    entries: Entries = field(default_factory=Entries)
    dead_letters: Mapping[int, DeadLetterRow] = field(default_factory=dict)  # By `seq`.

    def overlay(self) -> "Log":
        """A copy to add to, which costs the same however long the run is."""
        copy = object.__new__(Log)  # `dataclasses.replace` would cost each step more.
        vars(copy).update(
            vars(self), attempts=Attempts(self.attempts), entries=Entries(self.entries)
        )
        return copy

    def first(self, type: EntryType) -> Entry | None:
        return self.entries.first.get(type)

    def started_steps(self, scope: Scope = WHOLE_RUN) -> Iterator[Address]:
        """Those that a rollback of the scope is about."""
        steps = (address for address in self.attempts.addresses() if address.role is Role.STEP)
        return (address for address in steps if self.plan.is_within(address, scope))

    def open_letters(self) -> list[DeadLetterRow]:
        return [letter for letter in self.dead_letters.values() if letter.resolved_at is None]

    def parking_letter(self) -> DeadLetterRow | None:
        return next((letter for letter in self.open_letters() if letter.parks), None)
