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
from sagaflow.core.log.plan import WHOLE_RUN, Loop, Plan, Scope
from sagaflow.core.log.states import (
    NO_ANSWER,
    EntryType,
    Kind,
    Lane,
    Outcome,
    Reason,
    Role,
    RunState,
    Stake,
)
from sagaflow.core.text.printing import ErrorInfo

# A run's format. Raise it with any change that an older reader would trip on or misjudge: a new
# entry type, plan node, option, value tag or rule. Each save stamps it on the run.
FORMAT = 6
# The error's type when an atomic attempt could not commit because the run's log had moved on.
WRITE_CONFLICT = "Outraced"
# The error's type when the `match` that an attempt gave belongs to another wait or action.
MATCH_TAKEN = "MatchTaken"


class Report(NamedTuple):
    """How an attempt ended, as its worker tells it.

    A pending one has its `match` as the result, and its `within` as `retry_after`.
    """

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
    trial: bool = False  # Made while its provider was down.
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
    def provider(self) -> str:
        return self.contract.provider or self.action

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


class Hold(NamedTuple):
    """An action's place in the line for its provider. All its items share it."""

    provider: str
    queue: str
    stake: Stake
    lane: Lane
    since: float
    review_at: float | None = None  # When a key window or `hold_for` has it ask again.
    released_at: float | None = None  # When the sweeper woke the run for its turn.


class _Rows:
    """Rows of one kind. With a `base`, they lie over that one and leave it as it is."""

    def __init__(self, base: "_Rows | None") -> None:
        self._base = base
        self._news: list[Address] = []
        self._reach: dict[tuple[str, tuple[int, ...]], int] = {}

    @property
    def news_count(self) -> int:
        return len(self._news) + (self._base.news_count if self._base else 0)

    def news_since(self, count: int) -> list[Address]:
        """The address of each row that was added or changed after the first `count`."""
        if self._base is None:
            return self._news[count:]
        return self._base.news_since(count) + self._news[max(count - self._base.news_count, 0) :]

    def reach(self, name: str, indexes: tuple[int, ...]) -> int:
        """The highest index after these at which the name has a row, or -1."""
        under = self._base.reach(name, indexes) if self._base else -1
        return max(under, self._reach.get((name, indexes), -1))

    def _note(self, address: Address) -> None:
        self._news.append(address)
        for depth, index in enumerate(address.indexes):
            key = address.name, address.indexes[:depth]
            self._reach[key] = max(index, self._reach.get(key, -1))


class Attempts(_Rows):
    """A run's attempts by address."""

    def __init__(self, base: "Attempts | None" = None) -> None:
        _Rows.__init__(self, base)
        self._own: dict[Address, list[Attempt]] = {}
        self._under: Mapping[Address, list[Attempt]] = base._all() if base else {}
        self._unanswered: tuple[set[Address], ...] = (set(), *(base._unanswered if base else ()))
        self._parsed: dict[str, list[object]] = base._parsed if base else {}
        self.items_listed: Counter[str] = base.items_listed if base else Counter()
        # These leave the base out.
        self.unreported: dict[int, Attempt] = {}  # Those that can still change, by `seq`.
        self.met_write_conflict = False
        self.gave_match = False  # If so, a signal or an answer may be kept for the run.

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

    def running(self) -> list[Attempt]:
        under = self._base.running() if isinstance(self._base, Attempts) else []
        known = filter(None, map(self.find, (*under, *self.unreported.values())))
        return [attempt for attempt in known if attempt.outcome is None]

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
        elif attempts[-1].seq == attempt.seq and attempts[-1] != attempt:
            attempts[-1] = attempt
        elif attempt in attempts:
            return
        else:
            attempts[[each.seq for each in attempts].index(attempt.seq)] = attempt
        if attempt.end_seq is None:
            self.unreported[attempt.seq] = attempt
        else:
            self.unreported.pop(attempt.seq, None)
        if attempt.outcome in NO_ANSWER:
            self._unanswered[0].add(address)
        elif attempt.error and attempt.met_write_conflict:
            self.met_write_conflict = True
        if attempt.outcome is Outcome.PENDING or (
            address.role is Role.PAUSE and '"match"' in (attempt.result or "")
        ):
            self.gave_match = True
        if address.role is Role.ITEMS:
            self.items(address)  # Counts them, though no walk may come by.
        self._note(address)

    def _all(self) -> Mapping[Address, list[Attempt]]:
        return {**self._under, **self._own} if self._under else self._own


class Entries(_Rows):
    """A run's entries by address."""

    def __init__(self, base: "Entries | None" = None) -> None:
        _Rows.__init__(self, base)
        self._own: dict[Address | None, tuple[Entry, ...]] = {}
        self._under: Mapping[Address | None, tuple[Entry, ...]] = base._all() if base else {}
        self.first: dict[EntryType, Entry] = base.first.copy() if base else {}
        # Signals and answers that have yet to be checked against their types, by `seq`.
        self.untyped: Mapping[int, Entry] = base.untyped if base else {}

    def __iter__(self) -> Iterator[Entry]:
        return iter(sorted(chain.from_iterable(self._all().values()), key=lambda entry: entry.seq))

    def of(self, address: Address | None) -> Sequence[Entry]:
        return self._own.get(address) or self._under.get(address, ())

    def add(self, entry: Entry) -> None:
        self._own[entry.address] = (*self.of(entry.address), entry)
        self.first.setdefault(entry.type, entry)
        if "untyped" in entry.data:
            self.untyped = {**self.untyped, entry.seq: entry}
        elif entry.type is EntryType.TYPE_CHECKED:
            self.untyped = {seq: e for seq, e in self.untyped.items() if seq != entry.data["of"]}
        if entry.address:
            self._note(entry.address)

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
    holds: Mapping[Address, Hold] = field(default_factory=dict)  # By `Address.whole`.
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
        """Those that a rollback of the scope is about, in the order of their first attempts."""
        attempts, plan = self.attempts, self.plan
        if scope == WHOLE_RUN:
            return (a for a in attempts.addresses() if a.role is Role.STEP and a.name in plan.nodes)

        def started(address: Address) -> Iterator[Address]:
            if plan.loop_below(address):
                for index in range(attempts.reach(address.name, address.indexes) + 1):
                    yield from started(Address(address.name, (*address.indexes, index)))
            elif attempts.of(address):
                yield address

        steps = (Address(name, scope.indexes) for name in plan.steps_below(scope.node))
        found = chain.from_iterable(map(started, steps))
        return iter(sorted(found, key=lambda address: attempts.of(address)[0].seq))

    def reached(self, loop: Loop, indexes: tuple[int, ...]) -> int:
        """The last item or round of which anything is recorded, or -1."""
        names = self.plan.names_below(loop.id)
        return max(r.reach(name, indexes) for r in (self.attempts, self.entries) for name in names)

    def waiting_holds(self) -> dict[Address, Hold]:
        """Those that have yet to be given their turn."""
        return {whole: hold for whole, hold in self.holds.items() if hold.released_at is None}

    def open_letters(self) -> list[DeadLetterRow]:
        return [letter for letter in self.dead_letters.values() if letter.resolved_at is None]

    def parking_letters(self) -> list[DeadLetterRow]:
        """The open ones that hold up the run, or a part of it."""
        return [d for d in self.dead_letters.values() if d.resolved_at is None and d.parks]
