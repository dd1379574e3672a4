"""Changes to a run as data, and the working copy on which they are made.

A dead letter is opened or resolved together with its alert, so both are in one save (rule 8).
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Attempt, DeadLetterRow, Entry, Hold, Log, Wake
from sagaflow.core.log.states import TRANSITIONS, EntryType, Outcome, Role, RunState
from sagaflow.core.rules.decision import Bookmarks, NewDeadLetter, Situation
from sagaflow.core.rules.holding import CallFailure, CallRequest
from sagaflow.core.text.printing import command
from sagaflow.core.views.advice import safe_commands, until_settled


class Alert(NamedTuple):
    """News for a person, which leaves the database."""

    type: str
    letter: int | None
    data: dict[str, Any]
    full_detail: str = ""  # The detail with an error's text, for the setting `error_text`.


@dataclass(slots=True)
class Changes:
    """What one save writes. It takes a run from version `since` to `version`."""

    since: int
    version: int
    state: RunState
    idle_since: float | None
    same_stall: bool = True
    state_changed: bool = False
    # One writer runs one attempt at a time, so a save holds at most one of each.
    report: Attempt | None = None
    claim: Attempt | None = None
    entries: list[Entry] = field(default_factory=list)
    dead_letters: dict[int, DeadLetterRow] = field(default_factory=dict)
    alerts: list[Alert] = field(default_factory=list)
    wakes: dict[str, Wake] | None = None  # All of them, if any has changed.
    holds: dict[Address, Hold] | None = None  # Likewise.
    # For the providers: what the claim asks, and who has answered or failed in the report.
    request: CallRequest | None = None
    answered: str | None = None
    failure: CallFailure | None = None

    @staticmethod
    def none_to(log: Log) -> "Changes":
        return Changes(log.version, log.version, log.state, log.idle_since)

    def __bool__(self) -> bool:
        return self.version != self.since

    def apply_to(self, log: Log) -> None:
        """Brings a log in memory up to date, once the changes are committed."""
        log.version, log.state, log.idle_since = self.version, self.state, self.idle_since
        for attempt in filter(None, (self.report, self.claim)):
            log.attempts.put(attempt)
        for entry in self.entries:
            log.entries.add(entry)
        if self.dead_letters:
            log.dead_letters = {**log.dead_letters, **self.dead_letters}
        if self.wakes is not None:
            log.wakes = self.wakes
        if self.holds is not None:
            log.holds = self.holds

    @property
    def begins_a_wait(self) -> bool:
        """Whether settling, a backoff, a round's delay or a pause counts from its report."""
        if self.report is None:
            return False
        if self.report.outcome is not Outcome.APPLIED or self.report.address.role is Role.UNTIL:
            return True
        return any(entry.type is EntryType.WAITING for entry in self.entries)

    @property
    def mark(self) -> object:
        """The same for tries at one save, however many an outage takes."""
        claim = self.claim and (self.claim.address, self.claim.id)
        return claim, self.report and self.report.outcome

    def are_in(self, log: Log) -> bool:
        """Whether this save was committed. The store keeps a time to the microsecond."""

        def same(stored: float | None, ours: float | None) -> bool:
            return abs((stored or 0) - (ours or 0)) < 2e-6

        if attempts := [each for each in (self.claim, self.report) if each]:
            return all(
                (found := log.attempts.find(ours))
                and (ours.end_seq is None or (found.end_seq and found.outcome is ours.outcome))
                for ours in attempts
            )
        for entry in self.entries[-1:]:
            stored = log.entries.of(entry.address)
            return any(e._replace(at=entry.at) == entry and same(e.at, entry.at) for e in stored)
        return any(
            same(there.resolved_at or there.opened_at, ours.resolved_at or ours.opened_at)
            for ours in self.dead_letters.values()
            if (there := log.dead_letters.get(ours.seq))
        )


class Draft(Situation):
    """A run with changes being made to it. The log that it was made from stays as it is."""

    def __init__(
        self, log: Log, catalog: Catalog, now: float, bookmarks: Bookmarks | None = None
    ) -> None:
        own = bookmarks.copy() if bookmarks else Bookmarks()
        super().__init__(log.overlay(), catalog, now, own)
        self.changes = Changes.none_to(log)

    def next_seq(self) -> int:
        self.log.version = self.changes.version = self.log.version + 1
        return self.log.version

    def add(self, entry: Entry) -> Entry:
        entry = entry._replace(seq=self.next_seq(), at=self.now)
        self.log.entries.add(entry)
        self.changes.entries.append(entry)
        return entry

    def put_letter(self, letter: DeadLetterRow) -> None:
        if not self.changes.dead_letters:  # Copied once, since a bulk move puts thousands.
            self.log.dead_letters = self._dead_letters = dict(self.log.dead_letters)
        self._dead_letters[letter.seq] = self.changes.dead_letters[letter.seq] = letter

    def set_state(self, state: RunState) -> None:
        if state is self.log.state:
            return
        if state not in TRANSITIONS[self.log.state]:
            raise RuntimeError(f"A {self.log.state} run cannot become {state}. This is a bug.")
        self.log.state = self.changes.state = state
        self.changes.state_changed = True
        self.next_seq()

    def set_wakes(self, wakes: dict[str, Wake]) -> None:
        if wakes != self.log.wakes:
            self.log.wakes = self.changes.wakes = wakes
            self.next_seq()

    def set_holds(self, holds: dict[Address, Hold]) -> None:
        if holds != self.log.holds:
            self.log.holds = self.changes.holds = holds
            self.next_seq()


class Noticed(NamedTuple):
    """News of something that a person must hear of, and that does not stop the run."""

    new: NewDeadLetter

    def record(self, draft: Draft) -> None:
        known = ((each.address, each.detail) for each in draft.log.dead_letters.values())
        if (self.new.address, self.new.detail) not in known:
            open_letter(draft, self.new)


def open_letter(draft: Draft, new: NewDeadLetter, *, parks: bool = False) -> None:
    seq, action, now = draft.next_seq(), draft.evidence(new.address), draft.now
    letter = DeadLetterRow(seq, new.address, new.action, new.reason, new.detail, parks, now)
    draft.put_letter(letter)
    advice = f". {until_settled(action)}" if action.is_unsettled() else ""
    data = alert_data(draft.log.id, draft.log.saga, new.action, new.reason, new.summary + advice)
    data["commands"] = safe_commands(draft, letter)
    draft.changes.alerts.append(Alert("dead_letter.opened", seq, data, new.detail + advice))


def resolve_letter(draft: Draft, letter: DeadLetterRow) -> None:
    draft.next_seq()
    draft.put_letter(letter._replace(resolved_at=draft.now))
    detail = f"the dead letter about {letter.action} is resolved"
    data = alert_data(draft.log.id, draft.log.saga, letter.action, letter.reason, detail)
    draft.changes.alerts.append(Alert("dead_letter.resolved", letter.seq, data))


def add_alert(
    draft: Draft, type: str, action: str | None, reason: str, detail: str, full_detail: str = ""
) -> None:
    data = alert_data(draft.log.id, draft.log.saga, action, reason, detail)
    draft.changes.alerts.append(Alert(type, None, data, full_detail))


def alert_data(
    run_id: str, saga: str, action: str | None, reason: str, detail: str
) -> dict[str, Any]:
    """`detail` leaves the database, so it holds our own words alone."""
    return {
        "run_id": run_id,
        "saga": saga,
        "action": action,
        "reason": reason,
        "detail": detail,
        "commands": [command("show", run_id)],
    }
