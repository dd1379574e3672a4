"""The service that carries out a command, and answers when its run has ended.

Each request is a run of one atomic step, which starts or cancels the run that does the work. While
that has not ended, the step puts a copy of its request in line for that run's end. So a request is
looked at again exactly when there is an ending to tell, however long that takes.
"""

from dataclasses import replace
from typing import Any

from sagaflow.app.run import Run
from sagaflow.app.saga import Saga
from sagaflow.app.sagaflow import Sagaflow
from sagaflow.core.changes.moves import StandingCancel
from sagaflow.core.declare.context import Context, HasResult
from sagaflow.core.declare.definitions import Giving, Step
from sagaflow.core.declare.flows import Wait, within
from sagaflow.core.declare.outcomes import Rejected
from sagaflow.core.errors import DefinitionError, InvalidValue, NoResult, RunNotFound
from sagaflow.core.log.log import Log
from sagaflow.core.log.states import FINAL, LATE_NEWS, RunState
from sagaflow.core.views.results import Reader
from sagaflow.runtime.engine import starting
from sagaflow.runtime.tracing import start_span
from sagaflow.services.messages import Request, check_command, reply_event
from sagaflow.services.undoing import Undoing
from sagaflow.store import locks
from sagaflow.store.erasing import COPY_OF
from sagaflow.store.starts import NewRun


def serve(
    sagas: Sagaflow, event: str, saga: Saga[Any], /, *, result: HasResult[Any] | None = None
) -> None:
    """Runs the saga for each command of this name, and undoes that run for its cancel.

    The payload is the run's input. The answer has the result of the step or flow `result`.
    """
    subject = f"serve({check_command(event)!r})"
    if not isinstance(saga, Saga) or sagas._catalog.sagas.get(saga.name) is not saga._definition:
        raise DefinitionError(f"{subject} takes what its own sagas.saga(...) gave, not {saga!r}.")
    if result is not None and not _is_in(result, saga):
        raise DefinitionError(
            f"{subject}: result must be a step or a flow of saga {saga.name!r}, not {result!r}."
        )
    _Server(sagas, event, saga, result)


class _Server:
    """The sagas that serve one command."""

    def __init__(
        self, sagas: Sagaflow, event: str, saga: Saga[Any], result: HasResult[Any] | None
    ) -> None:
        self._sagas, self._event, self._saga, self._result = sagas, event, saga, result
        name = f"{event}.request"
        handle = self._step(name, self._handle)
        self._requests = sagas.saga(
            name,
            handle,
            input=Request,
            on=event,
            tags=lambda request: {COPY_OF: request.step_key},
        )
        self._undoing = Undoing(sagas, f"{event}.undo", saga._definition, self._step)

    def _step(self, name: str, function: Any, **options: Any) -> Step[Any, None]:
        """One of our own. It runs where the saga's code is."""
        plan = self._saga._definition.plan
        options = {
            "name": name,
            "atomic": True,
            "harmless": True,
            "if_fails": "park",
            "rejected_on": (InvalidValue, NoResult),
            "queue": plan.queues.get(plan.first_step),
            **options,
        }
        step: Step[Any, None] = self._sagas.step(**options)(function)
        step.runs_with = self._sagas._catalog.step(plan.first_step) or step
        if step.condition:
            step.condition.runs_with = step.runs_with
        return step

    def _handle(self, ctx: Context[Request]) -> None:
        request = ctx.input
        id = f"{self._event}:{request.step_key}"
        if ctx.run_id == id:
            return  # It is there only to take the id.
        problem = None if self._exists(id) else self._begin(id, request)
        run = self._sagas.get(id)
        if run.saga != self._requests.name:
            (self._cancel if request.cancel_key else self._report)(ctx, run)
        elif request.cancel_key:
            self._answer(ctx)
        else:
            self._answer(ctx, rejected=problem or "a command with this key was already turned away")

    def _exists(self, id: str) -> bool:
        try:
            self._sagas.get(id)
        except RunNotFound:
            return False
        return True

    def _begin(self, id: str, request: Request) -> str | None:
        """Starts the run, or else takes its id for ever. Of two that race, the first has it."""
        problem = None
        if request.cancel_key is None:
            try:
                new = self._new_run(self._saga, request.payload, id)
            except InvalidValue as error:
                problem = f"its payload is unusable: {error}"
            except Exception as error:
                problem = (
                    f"its payload is unusable: its lock= or tags= raised {type(error).__name__}"
                )
            else:
                self._start(self._saga, replace(new, lock=new.lock or id))
                return None
        self._start(self._requests, self._new_run(self._requests, _bare(request), id))
        return problem

    def _report(self, ctx: Context[Request], run: Run) -> None:
        if run.state not in FINAL:
            self._come_back_after(ctx, run)
            return
        if run.state is RunState.CLOSED:
            return  # Neither answer would be true. The caller's cancel will be told.
        _require_no_late_news(run)
        if run.state is RunState.COMPENSATED:
            self._answer(ctx, rejected=str(run.failure or f"run {run.id} was rolled back"))
        else:
            self._answer(ctx, result=self._result_of(run))

    def _result_of(self, run: Run) -> object:
        """None if its step was left out, or undone with its part."""
        reader = Reader(run._log, run._now, builds_on_it=True)
        try:
            return None if self._result is None else reader.result(self._result)
        except NoResult:
            if run.pruned_at:
                raise
            return None

    def _cancel(self, ctx: Context[Request], run: Run) -> None:
        if run.state not in FINAL:  # An irreversible step that is under way may yet fail.
            run = run._tell(StandingCancel(ctx.input.sender))
        undo_id = f"{run.id}:undo"  # One for all cancels, or its compensations would get new keys.
        if not self._exists(undo_id):
            if obstacle := self._undoing.obstacle(run._log):
                self._answer(ctx, rejected=f"run {run.id} cannot be undone: {obstacle}")
                return
            if run.state is RunState.COMPLETED:
                _require_no_late_news(run)
                self._start_undoing(run._log, undo_id)
        last = self._sagas.get(undo_id) if run.state is RunState.COMPLETED else run
        if last.state not in FINAL:
            self._come_back_after(ctx, last)
        elif last.state is RunState.COMPENSATED and (last is run or self._undoing.was_whole(last)):
            _require_no_late_news(run, last)
            self._answer(ctx)
        else:
            self._answer(ctx, rejected=f"run {last.id} was ended by hand, so effects may stand")

    def _start_undoing(self, log: Log, id: str) -> None:
        new = self._new_run(self._undoing.saga, log.id, id)
        self._start(self._undoing.saga, replace(new, lock=log.lock or log.id, carried=log.carried))

    def _come_back_after(self, ctx: Context[Request], run: Run) -> None:
        if run.lock is None:  # Or the copies would follow each other for ever.
            raise Rejected(f"run {run.id} was not started by a command. Retry once it has ended")
        new = self._new_run(self._requests, _bare(ctx.input), f"{self._requests.name}:{ctx.key}")
        self._start(self._requests, replace(new, lock=locks.after(run.id)))

    def _answer(
        self, ctx: Context[Request], result: object = None, rejected: str | None = None
    ) -> None:
        request = ctx.input
        key = str(request.cancel_key or request.step_key)
        reply = {"to": request.sender, "key": key, "result": result, "rejected": rejected}
        ctx.publish(reply_event(self._event), reply)

    def _new_run(self, saga: Saga[Any], input: object, id: str) -> NewRun:
        return saga._new_run(input, id, self._sagas._catalog.carriers.capture())

    def _start(self, saga: Saga[Any], new: NewRun) -> None:
        """In the step's transaction, unless the id is taken."""
        engine = self._sagas._engine
        with start_span(saga.name, new.id) as new.trace:
            starting.insert_and_wake(engine, saga._definition, new, engine.host.transaction(None))


def _is_in(result: object, saga: Saga[Any]) -> bool:
    flows = within(result) if isinstance(result, Giving) else ()
    names = [flow.name for flow in flows if isinstance(flow, Step | Wait)]
    return bool(names) and all(name in saga._definition.plan.steps for name in names)


def _bare(request: Request) -> Request:
    return replace(request, payload=None)


def _require_no_late_news(*runs: Run) -> None:
    for run in runs:
        if any(letter.reason in LATE_NEWS for letter in run._log.open_letters()):
            raise Rejected(
                f"run {run.id} has a dead letter about an effect that came late. Settle and close "
                "that, then retry this run"
            )
