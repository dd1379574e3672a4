"""Plays a saga in memory with its real functions and contexts."""

from types import SimpleNamespace

from sagaflow import Rejected
from sagaflow.core.changes.moves import Request, explain
from sagaflow.core.declare.definitions import Step
from sagaflow.core.errors import InvalidValue
from sagaflow.core.log.log import Report
from sagaflow.core.log.states import Outcome
from sagaflow.core.text.printing import describe
from sagaflow.core.views.items import part_failures
from sagaflow.core.views.results import AttemptContext, Reader
from sagaflow.core.views.statuses import statuses
from tests.core.play import Play


class Stage(Play):
    """A step returns its own label, unless that is in `refused` or in `silent`."""

    def __init__(self):
        super().__init__()
        self.calls, self.refused, self.silent = [], set(), set()

    def act(self, ctx):
        self.calls.append(label := ctx._attempt.address.label(ctx._attempt.action))
        if label in self.silent:
            raise ConnectionError("reset")
        if label in self.refused:
            raise Rejected(f"no {label}")
        return label

    def step(self, name, function=None, undo=None, **options):
        options = {"name": name, "idempotent": False, "attempts": 1, **options}
        step = Step(function or self.act, options, self.catalog.add_action)
        if not (step.contract.irreversible or step.contract.harmless):
            step.compensation(name=f"undo_{name}", idempotent=False)(undo or self.act)
        return step

    def steps(self, names):
        return [self.step(name) for name in names.split()]

    def see(self, look):
        """A step that notes what it finds, in `seen`."""
        self.seen = []
        return self.step("look", lambda ctx: self.seen.append(look(ctx)), harmless=True)

    def run(self, flow, **options):
        self.start(flow, **options)
        return self.go_on()

    def go_on(self, stop_before=None):
        while work := self.tell().work:
            first = min(work, key=lambda each: each.at)
            if first.at > self.now:
                self.now = first.at
            elif str(first.address) == stop_before:
                break
            else:
                self.call(self.claim(first))
        return self.log.state

    def call(self, attempt):
        action, codec = self.catalog.action(attempt.address), self.catalog.sagas["saga"].codec
        clock = SimpleNamespace(earliest=lambda: self.now, latest=lambda: self.now)
        ctx = AttemptContext(
            self.log, attempt, codec, clock, None, None, self.catalog, lambda: self.log
        )
        try:
            report = Report(Outcome.APPLIED, action.store(action.function(ctx), self.log))
        except (Rejected, InvalidValue) as error:
            report = Report(Outcome.REJECTED, error=describe(error))
        except ConnectionError as error:
            report = Report(Outcome.ERROR, error=describe(error))
        self.report(attempt, report)

    def move(self, move, **details):
        self.tell(Request(move, **details))
        return self.go_on()

    def advice(self, move):
        return next(each for each in explain(self) if each.move is move)

    def result(self, flow):
        return Reader(self.log, self.now).result(flow)

    @property
    def failures(self):
        return [(each.step, each.item) for each in part_failures(self.log, self.catalog)]

    @property
    def letters(self):
        return [(letter.action, letter.reason) for letter in self.log.parking_letters()]

    @property
    def states(self):
        return {name: status.state for name, status in statuses(self.log, self.now).items()}
