"""Changes to a run as data, and the working copy on which they are made."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.log.log import Attempt, DeadLetterRow, Entry, Log, Wake
from sagaflow.core.log.states import TRANSITIONS, RunState
from sagaflow.core.rules.decision import Bookmarks, Situation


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

    def are_in(self, log: Log) -> bool:
        """Whether this very save was committed. The store keeps a time to the microsecond."""

        def same(stored: float | None, ours: float | None) -> bool:
            return abs((stored or 0) - (ours or 0)) < 2e-6

        if attempt := self.claim or self.report:
            found = log.attempts.find(attempt)
            return bool(found and (self.claim or same(found.ended_at, attempt.ended_at)))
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
        own = bookmarks.copy() if bookmarks else Bookmarks({}, {})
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
        self.log.dead_letters = {**self.log.dead_letters, letter.seq: letter}
        self.changes.dead_letters[letter.seq] = letter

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
