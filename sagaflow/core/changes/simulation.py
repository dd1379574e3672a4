"""Drives the coordinator in memory, with no database, for the runbook and the tests of the core."""

from typing import Any

from sagaflow.core.changes.claims import claim
from sagaflow.core.changes.coordinate import News, Program, coordinate
from sagaflow.core.changes.draft import Draft
from sagaflow.core.changes.wakeups import Route
from sagaflow.core.declare.catalog import Catalog, SagaDefinition
from sagaflow.core.log.log import Attempt, Entry, Log
from sagaflow.core.rules.decision import Decision, Situation
from sagaflow.core.rules.verdict import Work

LEASE = 8


class Simulation(Situation):
    """One run. Its user sets `now`, and plays the workers and the sweeper."""

    def __init__(self, catalog: Catalog, saga: SagaDefinition, now: float = 0) -> None:
        log = Log("RUN", saga.name, saga.plan, "null", "secret", "queue", now)
        super().__init__(log, catalog, now)

    def tell(self, news: News | None = None) -> Decision:
        """Commits the coordinator's answer, as the writer would."""
        program = Program(self.catalog, lambda log, work: Route(log.queue))
        answer = coordinate(self.log, news, self.now, program, bookmarks=self.bookmarks)
        answer.changes.apply_to(self.log)
        self.bookmarks = answer.bookmarks or self.bookmarks
        if answer.refusal:
            raise answer.refusal
        return answer.decision or self.tell()

    def claim(self, work: Work) -> Attempt:
        draft = Draft(self.log, self.catalog, self.now)
        attempt = claim(draft, work, f"attempt-{self.log.version}", LEASE, "queue", "worker")
        draft.changes.apply_to(self.log)
        return attempt

    def add(self, entry: Entry) -> None:
        self.log.version += 1
        self.log.entries.add(entry._replace(seq=self.log.version, at=self.now))

    def amend(self, attempt: Attempt, **fields: Any) -> None:
        """Changes an attempt's row behind the coordinator's back, as the sweeper does."""
        self.log.attempts.put((self.log.attempts.find(attempt) or attempt)._replace(**fields))
