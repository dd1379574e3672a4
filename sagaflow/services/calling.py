"""The service that sends a command: its step, the compensation, and the saga that takes answers."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypedDict, TypeVar, Unpack, overload

from sagaflow.app.sagaflow import Sagaflow
from sagaflow.core.changes.matches import BY_KEY, Match
from sagaflow.core.declare.context import Context
from sagaflow.core.declare.definitions import Function, Step, checked
from sagaflow.core.declare.options import Duration, Options, seconds
from sagaflow.core.declare.outcomes import Applied, Pending, Rejected
from sagaflow.core.errors import DefinitionError, InvalidValue
from sagaflow.core.log.contract import IfFails
from sagaflow.core.log.states import Role
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.values.codec import Codec
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.events.publishing import source_of
from sagaflow.services.messages import Reply, check_command, reply_event
from sagaflow.store import matches
from sagaflow.store.erasing import COPY_OF

In = TypeVar("In")
Result = TypeVar("Result")
_Payload = Callable[[Context[In]], object]


class CommandOptions(TypedDict, total=False):
    """The options of `step` that a command takes."""

    name: str | None
    when: Callable[[Any], object] | None
    if_fails: IfFails
    queue: str | None


@overload
def command(
    sagas: Sagaflow,
    event: str,
    /,
    *,
    within: Duration,
    result: type[Result],
    **options: Unpack[CommandOptions],
) -> Callable[[_Payload[In]], Step[In, Result]]: ...
@overload
def command(
    sagas: Sagaflow,
    event: str,
    /,
    *,
    within: Duration,
    result: Any = Any,
    **options: Unpack[CommandOptions],
) -> Callable[[_Payload[In]], Step[In, Any]]: ...
def command(
    sagas: Sagaflow,
    event: str,
    /,
    *,
    within: Duration,
    result: Any = Any,
    **options: Unpack[CommandOptions],
) -> Callable[[Function], Step[Any, Any]]:
    """Declares a step that another service carries out. The function returns its payload.

    The step ends when that service's run has, and its compensation when that run is undone.
    With no answer `within` that time, the step is cancelled, and a compensation needs a person.
    """
    subject = f"Command {check_command(event)!r}"
    Options(subject, options, CommandOptions.__optional_keys__)
    patience = seconds(within, f"{subject}: within", positive=True)
    codec = Codec(result, "result", subject)

    def send(ctx: Context[Any], step_key: str, **more: object) -> Pending:
        request = {"sender": _source(sagas._engine), "step_key": step_key}
        ctx.publish(event, request | more, id=f"request.{ctx.key}")
        return Pending(patience)

    def cancel(ctx: Context[Any]) -> None:
        raise send(ctx, ctx.step_key, cancel_key=ctx.key)

    def declare(payload_of: Function) -> Step[Any, Any]:
        if inspect.iscoroutinefunction(checked(payload_of, subject)):
            raise DefinitionError(f"{subject}: its function only builds the payload. Remove async.")

        @wraps(payload_of)
        def ask(ctx: Context[Any]) -> None:
            raise send(ctx, ctx.key, payload=payload_of(ctx))

        step: Step[Any, Any] = sagas.step(atomic=True, rejected_on=InvalidValue, **options)(ask)
        step.codec = codec
        undo = step.compensation(name=f"{step.name}.cancel", atomic=True, blocks_step=True)(cancel)
        undo.runs_with = step
        if reply_event(event) not in sagas._catalog.subscriptions:
            _take_answers(sagas, reply_event(event), step)
        return step

    return declare


def _take_answers(sagas: Sagaflow, name: str, asker: Step[Any, Any]) -> None:
    """One whose result does not fit parks, and can be retried once the code is fixed."""

    @sagas.step(
        name=name,
        atomic=True,
        irreversible=True,
        if_fails="park",
        rejected_on=InvalidValue,
        queue=asker.queue,
    )
    def take(ctx: Context[Reply]) -> None:
        reply, engine = ctx.input, sagas._engine
        if reply.to == _source(engine) and not _is_for_an_old_cancel(engine, str(reply.key)):
            said = Applied(reply.result) if reply.rejected is None else Rejected(reply.rejected)
            sagas.answer(said, key=reply.key)

    take.runs_with = asker
    sagas.saga(name, take, input=Reply, on=name, tags=lambda reply: {COPY_OF: reply.key})


def _is_for_an_old_cancel(engine: Engine, key: str) -> bool:
    """A cancel under a new key undoes nothing twice, so two answers are no contradiction."""
    holder = matches.holder_of(engine.host.connection() or engine.database, Match(BY_KEY, key))
    if holder is None or holder.address.role is not Role.COMPENSATION:
        return False
    return Evidence(engine.load(holder.run_id).log, holder.address, None, 0).key() != key


def _source(engine: Engine) -> str:
    return source_of(engine, engine.host.connection() or engine.database)
