"""Undoes a completed run, which is final, with a run of another saga.

That run lets the effects that stand settle, has an empty step for each, and rolls back. Its
compensations and hooks are the original's, and are given the original's context. So they run in the
usual order, under their own contracts, and one that fails parks that run as it would any other.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import partial, reduce
from operator import or_
from typing import Any, TypeVar

from sagaflow.app.run import Run
from sagaflow.app.sagaflow import Sagaflow
from sagaflow.core.changes.draft import Draft
from sagaflow.core.declare.catalog import SagaDefinition
from sagaflow.core.declare.context import Context
from sagaflow.core.declare.definitions import Action, Flow, Step
from sagaflow.core.declare.flows import each, sleep
from sagaflow.core.declare.outcomes import Rejected, TryAgain
from sagaflow.core.errors import DatabaseUnavailable, Unreadable
from sagaflow.core.log.address import Address
from sagaflow.core.log.log import Log
from sagaflow.core.log.plan import WHOLE_RUN
from sagaflow.core.log.states import Cause, Role, RunState
from sagaflow.core.rules.decision import Situation, rollback
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.values.codec import Codec
from sagaflow.core.views.results import AttemptContext
from sagaflow.store.erasing import COPY_OF

AnyAction = TypeVar("AnyAction", bound=Action[Any, Any])


class Undoing:
    """The saga that undoes completed runs of another. Its input is such a run's id."""

    def __init__(
        self,
        sagas: Sagaflow,
        name: str,
        original: SagaDefinition,
        declare_step: Callable[..., Step[Any, None]],
    ) -> None:
        self._sagas, self._name, self._original = sagas, name, original
        plan = original.plan
        steps = filter(None, map(sagas._catalog.step, plan.steps))
        self._undoable = {step.name: step.undo for step in steps if step.undo}
        stand_ins = []
        for step, undo in self._undoable.items():
            stand_in = declare_step(f"{name}.{step}", _nothing, when=partial(_is_item, step))
            stand_in.undo = self._twin(undo)
            stand_in.contract = replace(stand_in.contract, compensation=stand_in.undo.name)
            stand_ins.append(stand_in)
        flow: Flow[Any] = declare_step(name, _turn_back, if_fails="rollback")
        if stand_ins:
            flow = sleep(self._settling) | each(reduce(or_, stand_ins), over=self._effects) | flow
        self.saga = sagas.saga(
            name,
            flow,
            input=str,
            tags=lambda id: {COPY_OF: id},
            on_rollback=self._hooks(plan.on_rollback),
            on_compensated=self._hooks(plan.on_compensated),
        )

    def obstacle(self, log: Log) -> str | None:
        """Why the run can never be undone."""
        completed = log.state is RunState.COMPLETED
        if completed and log.pruned_at is not None:
            return "it has been pruned"
        for step in _standing(log):
            if step.contract.irreversible:
                return f"{step.name} is irreversible"
            if completed and step.contract.compensation and step.address.name not in self._undoable:
                return f"the saga no longer has the compensation of {step.name}"
        return None

    def was_whole(self, run: Run) -> bool:
        """Not if a person turned it back before it had listed every effect. Pruned, who knows."""
        return run.failure is not None and run.failure.step == self._name

    def _effects(self, ctx: Context[str]) -> list[str]:
        return [str(step.address) for step in self._owed(ctx)]

    def _settling(self, ctx: Context[str]) -> float:
        """Seconds until no compensation could overtake a slow call of its step (rule 6)."""
        ends = [step.settles_at() for step in self._owed(ctx) if not step.contract.blocks_step]
        return max(max(ends, default=0) - ctx._now(), 0)

    def _owed(self, ctx: Context[str]) -> list[Evidence]:
        run = Situation(self._load(ctx.input), self._sagas._catalog, ctx._now())
        steps = (run.evidence(step.address) for step in _standing(run.log))
        return [step for step in steps if step.address.name in self._undoable]

    def _hooks(self, names: Sequence[str]) -> Flow[Any] | None:
        twins = [self._twin(hook) for hook in filter(None, map(self._sagas._catalog.step, names))]
        for twin in twins:
            twin.condition = twin.condition and self._twin(twin.condition)
        return reduce(or_, twins) if twins else None

    def _twin(self, action: AnyAction) -> AnyAction:
        """The action under another name, with the same contract, provider and queue."""
        twin = copy(action)
        twin.name = f"{self._name}.{action.name}"
        if not action.contract.read_only:
            twin.contract = replace(action.contract, provider=action.provider_name)
        twin.function = lambda ctx: action.function(self._context(ctx))
        if verifier := action.verifier:
            twin.verifier = lambda ctx: (action.verifier or verifier)(self._context(ctx))
        self._sagas._catalog.add_action(twin)
        return twin

    def _context(self, ctx: AttemptContext) -> AttemptContext:
        """As if the completed run were rolling back. The key and the transaction stay ours."""
        own = ctx._attempt.address
        address = own._replace(name=own.name.removeprefix(f"{self._name}."))
        if own.role is Role.COMPENSATION:
            address = Address.parse(ctx.item).undo
        draft = Draft(self._load(ctx.input), self._sagas._catalog, ctx._now())
        draft.add(rollback(Cause.CANCELLED, "cancelled"))
        same = {field.name: getattr(ctx, field.name) for field in fields(ctx)}
        return replace(
            _BorrowedContext(**same, _own=ctx),
            _log=draft.log,
            _attempt=ctx._attempt._replace(address=address),
            _codec=self._original.codec,
            _decode=Codec.decode,
            _load_whole=lambda: draft.log,
        )

    def _load(self, id: str) -> Log:
        try:
            log = self._sagas._engine.load(id).log
        except (DatabaseUnavailable, Unreadable) as error:  # Nothing has been called yet.
            raise TryAgain(str(error)) from error
        if log.pruned_at is not None:
            raise Rejected(f"run {id} has been pruned, so the rest of it must be undone by hand")
        return log


@dataclass(eq=False, repr=False)
class _BorrowedContext(AttemptContext):
    """The completed run's, for an action whose attempts are in the undoing run's log."""

    _own: AttemptContext

    @property
    def match(self) -> str | None:
        return self._own.match


def _standing(log: Log) -> list[Evidence]:
    """The steps that were applied and not undone, oldest first."""
    steps = (Evidence(log, address, None, 0) for address in log.started_steps(WHOLE_RUN))
    applied = {success.seq: step for step in steps if (success := step.success())}
    return [
        step
        for _, step in sorted(applied.items())
        if not Evidence(log, step.address.undo, None, 0).success()
    ]


def _is_item(step: str, ctx: Context[str]) -> bool:
    return Address.parse(ctx.item).name == step


def _nothing(ctx: Context[str]) -> None:
    pass


def _turn_back(ctx: Context[str]) -> None:
    raise Rejected(f"run {ctx.input} was cancelled after it had completed")
