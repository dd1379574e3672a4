"""Shorthands for playing a run by hand."""

from sagaflow.core.changes.moves import Request
from sagaflow.core.changes.reports import Reported
from sagaflow.core.changes.simulation import Simulation
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.declare.definitions import Step
from sagaflow.core.log.states import Outcome
from tests.core.shapes import nothing


class Play(Simulation):
    def __init__(self):
        self.catalog = Catalog()

    def step(self, name, **options):
        options = {"name": name, "idempotent": False, "irreversible": True, **options}
        return Step(nothing, options, self.catalog.add_action)

    def start(self, flow, **options):
        super().__init__(self.catalog, self.catalog.add_saga("saga", flow, **options), now=1000.0)

    def claim(self, work=None):
        if work is None:
            work = self.tell().work[0]
            self.now = max(self.now, work.at) + 1
        return super().claim(work)

    def lose(self, attempt):
        self.amend(attempt, outcome=Outcome.LOST, lost_at=self.now)

    def report(self, attempt, report):
        return self.tell(Reported(attempt, report))

    def attempt(self, report):
        return self.report(self.claim(), report)

    def move(self, move):
        return self.tell(Request(move))
