"""One run's record in memory, and what has changed in it since it was loaded.

Times are seconds since the epoch on PostgreSQL's clock. `seq` numbers a run's entries in the
order they were recorded, and the latest is the run's version.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sagaflow.core.log.contract import Contract
from sagaflow.core.log.plan import Plan
from sagaflow.core.log.states import (
    NO_ANSWER,
    WRITE_CONFLICT,
    EntryType,
    Kind,
    Outcome,
    Reason,
    Role,
    RunState,
)
from sagaflow.core.text.printing import ErrorInfo

ROLLBACK_PLACE = "rollback"


class Ref(NamedTuple):
    """One action of one run. `step` is a slot."""

    step: str
    role: Role = Role.STEP

    @property
    def undo(self) -> "Ref":
        return Ref(self.step, Role.COMPENSATION)


@dataclass(slots=True)
class Attempt:
    seq: int
    id: str  # The fencing token.
    ref: Ref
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
    outcome: Outcome | None = None
    end_seq: int | None = None
    ended_at: float | None = None
    result: str | None = None
    error: ErrorInfo | None = None
    retry_after: float | None = None
    conclusive: bool = False
    error_summary: str | None = None  # What may be said of `error` outside the database.

    @property
    def deadline(self) -> float:
        return self.started_at + self.contract.timeout

    @property
    def met_write_conflict(self) -> bool:
        error = self.error
        return (
            self.outcome is Outcome.TRY_AGAIN and error is not None and error.type == WRITE_CONFLICT
        )

    @property
    def over_at(self) -> float:
        """When it stopped, or must have, as far as anyone knows."""
        if self.ended_at is not None:
            return self.ended_at
        return self.lease_until if self.overdue else self.deadline


@dataclass(slots=True)
class Event:
    type: EntryType
    ref: Ref | None = None
    data: dict[str, Any] = field(default_factory=dict)
    seq: int = 0
    at: float = 0


@dataclass(slots=True)
class Letter:
    seq: int
    ref: Ref
    action: str
    reason: Reason
    detail: str
    parks: bool
    opened_at: float
    resolved_at: float | None = None


class Alert(NamedTuple):
    type: str
    letter: int | None
    data: dict[str, Any]
    full_detail: str = ""  # The detail with an error's text, for the setting `error_text`.


class Wake(NamedTuple):
    """A worker on this queue must look at the run from `due_at` on."""

    due_at: float
    sent_at: float | None = None


@dataclass(slots=True)
class Changes:
    # One writer runs one attempt at a time, so a save holds at most one of each.
    report: Attempt | None = None
    claim: Attempt | None = None
    events: list[Event] = field(default_factory=list)
    letters: dict[int, Letter] = field(default_factory=dict)
    alerts: list[Alert] = field(default_factory=list)
    wakes: bool = False
    state: bool = False


@dataclass(slots=True)
class Log:
    id: str
    saga: str
    plan: Plan
    input: str
    secret: str  # Keys derive from it.
    queue: str  # Where the run's own timers wake it.
    created_at: float
    deadline: float | None = None
    trace: str | None = None
    carried: str | None = None
    state: RunState = RunState.RUNNING
    updated_at: float = 0
    idle_since: float | None = None
    pruned_at: float | None = None  # If set, `input` is only a digest and the history is gone.
    waiting: bool = False  # In a declared wait, where a run is never reported as stuck.
    saved_version: int = 0
    version: int = 0
    events: list[Event] = field(default_factory=list)
    letters: list[Letter] = field(default_factory=list)
    wakes: dict[str, Wake] = field(default_factory=dict)
    attempts: dict[Ref, list[Attempt]] = field(default_factory=dict)
    changes: Changes = field(default_factory=Changes)
    lock: str | None = None
    lock_holder: str | None = None
    # Where `decide` has got to, and what it has parsed. These are derived, to save time.
    memo: dict[object, Any] = field(default_factory=dict)
    parsed: dict[str, list[object]] = field(default_factory=dict)
    listed: Counter[str] = field(default_factory=Counter)
    troubled: set[Ref] = field(default_factory=set)  # Those with an attempt that gave no answer.
    contended: bool = False  # One of its attempts was outraced.
    # The loaded results and payloads that this program has yet to prove that it can read.
    unread: list[tuple[Ref, str]] = field(default_factory=list)
    _saved_memo: dict[object, Any] = field(default_factory=dict)
    _unreported: dict[int, Attempt] = field(default_factory=dict)
    _events_by_ref: dict[Ref | None, list[Event]] = field(default_factory=dict)
    _first_events: dict[EntryType, Event] = field(default_factory=dict)

    def attempts_of(self, ref: Ref) -> Sequence[Attempt]:
        return self.attempts.get(ref, ())

    def events_of(self, ref: Ref) -> Sequence[Event]:
        return self._events_by_ref.get(ref, ())

    def first(self, type: EntryType) -> Event | None:
        return self._first_events.get(type)

    def find(self, attempt: Attempt) -> Attempt | None:
        """This log's own copy of an attempt."""
        return next((a for a in self.attempts_of(attempt.ref) if a.id == attempt.id), None)

    def holds(self, event: Event) -> bool:
        """Whether this very event is here. The store keeps its time to the microsecond."""
        return any(
            replace(mine, at=event.at) == event and abs(mine.at - event.at) < 2e-6
            for mine in self._events_by_ref.get(event.ref, ())
        )

    def open_letters(self) -> list[Letter]:
        return [letter for letter in self.letters if letter.resolved_at is None]

    def parking_letter(self) -> Letter | None:
        return next((letter for letter in self.open_letters() if letter.parks), None)

    def unreported(self) -> list[Attempt]:
        """The attempts that can still change, or whose report is not yet saved."""
        return list(self._unreported.values())

    def index_attempt(self, attempt: Attempt) -> None:
        """Adds it, or replaces an older reading of it."""
        attempts = self.attempts.setdefault(attempt.ref, [])
        if (older := self._unreported.pop(attempt.seq, None)) is not None:
            attempts[attempts.index(older)] = attempt
        else:
            attempts.append(attempt)
        if attempt.end_seq is None:
            self._unreported[attempt.seq] = attempt
        if attempt != older:
            if attempt.result:
                self.unread.append((attempt.ref, attempt.result))
            self.note_news(attempt)

    def note_news(self, attempt: Attempt) -> None:
        if attempt.outcome in NO_ANSWER:
            self.troubled.add(attempt.ref)
        elif attempt.error and attempt.met_write_conflict:
            self.contended = True
        if attempt.ref.role is Role.STEP or attempt.lost_at is not None:
            self.memo.pop(ROLLBACK_PLACE, None)

    def index_event(self, event: Event) -> None:
        self.events.append(event)
        if event.ref and (result := event.data.get("result")):
            self.unread.append((event.ref, result))
        self._events_by_ref.setdefault(event.ref, []).append(event)
        self._first_events.setdefault(event.type, event)
        self.memo.pop(ROLLBACK_PLACE, None)

    def next_seq(self) -> int:
        self.version += 1
        return self.version

    def add_event(self, event: Event, now: float) -> None:
        event.seq, event.at = self.next_seq(), now
        self.index_event(event)
        self.changes.events.append(event)

    def set_state(self, state: RunState) -> None:
        if state is not self.state:
            self.state = state
            self.changes.state = True
            self.next_seq()

    def set_wakes(self, wakes: dict[str, Wake]) -> None:
        if wakes != self.wakes:
            self.wakes = wakes
            self.changes.wakes = True
            self.next_seq()

    @property
    def changed(self) -> bool:
        return self.version != self.saved_version

    def mark_saved(self) -> None:
        if self.changes.report:
            self._unreported.pop(self.changes.report.seq, None)
        self.saved_version = self.version
        self._saved_memo = self.memo.copy()
        self.changes = Changes()

    def fork(self) -> "Log":
        """A copy to try events on. It shares its attempts, so claim and report nothing in it."""
        return replace(
            self,
            events=self.events.copy(),
            letters=[replace(letter) for letter in self.letters],
            changes=Changes(),
            memo=self.memo.copy(),
            unread=[],
            _events_by_ref={ref: events.copy() for ref, events in self._events_by_ref.items()},
            _first_events=self._first_events.copy(),
        )

    def discard_changes(self) -> None:
        """Takes back what was added. The store then reads again all that can be changed."""
        if claim := self.changes.claim:
            del self._unreported[claim.seq]
            self.attempts[claim.ref].pop()
            if not self.attempts[claim.ref]:
                del self.attempts[claim.ref]
        for event in reversed(self.changes.events):
            self.events.pop()
            self._events_by_ref[event.ref].pop()
            if self._first_events[event.type] is event:
                del self._first_events[event.type]
        self.version = self.saved_version
        self.memo = self._saved_memo.copy()
        self.changes = Changes()
