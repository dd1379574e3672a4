"""Makes an operator's move if the guards allow it, for Python, the CLI and the console alike."""

import getpass
import socket
from dataclasses import dataclass
from typing import Any

from sagaflow.core.changes.advance import advance
from sagaflow.core.changes.dead_letters import resolve_letter
from sagaflow.core.declare.catalog import Catalog
from sagaflow.core.errors import InvalidValue, Refused
from sagaflow.core.log.log import Event, Log, Ref
from sagaflow.core.log.states import EntryType, Reason, Role, RunState
from sagaflow.core.rules.decision import cause_of, rollback
from sagaflow.core.rules.evidence import Evidence
from sagaflow.core.text.printing import brief
from sagaflow.core.values import tagged
from sagaflow.core.views.advice import (
    Advice,
    Move,
    advise,
    letters_version,
    side_letters,
    stopped_alike,
    target,
)
from sagaflow.runtime.engine.engine import Engine
from sagaflow.store.db.transactions import CallerTransaction
from sagaflow.store.runs import Loaded

_EVENTS = {
    Move.VERIFY: EntryType.VERIFY,
    Move.RETRY: EntryType.RETRY,
    Move.APPLIED: EntryType.RESOLVE_APPLIED,
    Move.NOT_APPLIED: EntryType.RESOLVE_NOT_APPLIED,
    Move.SKIP: EntryType.SKIP,
    Move.COMPENSATE: EntryType.COMPENSATE,
    Move.CLOSE: EntryType.CLOSE,
}
_FORWARD = (Move.RETRY, Move.APPLIED, Move.NOT_APPLIED, Move.SKIP)
_ONLY_CLOSED = (Reason.LATE_REPORT, Reason.CALLBACK_FAILED)  # No other move answers these.
MAX_NOTE_LENGTH = 2000


@dataclass(frozen=True)
class Request:
    move: Move
    by: str | None = None
    note: str | None = None
    result: object = None
    new_key: bool = False
    # `letters_version` of the run as the operator saw it, or 0. What they found out about one
    # parking says nothing about the next.
    seen: int | None = None

    def __post_init__(self) -> None:
        if self.result is not None and self.move is not Move.APPLIED:
            raise InvalidValue("A result goes only with applied. Leave it out.")
        if self.new_key and self.move is not Move.NOT_APPLIED:
            raise InvalidValue("A new key goes only with not applied. Leave it out.")


def signature(by: str | None, note: str | None) -> dict[str, Any]:
    """Who made a move and why, as its event stores it."""
    if note and len(note) > MAX_NOTE_LENGTH:
        raise InvalidValue(f"A note has at most {MAX_NOTE_LENGTH} characters; shorten this one.")
    return {"by": brief(by or _local_user(), 200), **({"note": brief(note)} if note else {})}


def recover(
    engine: Engine, run_id: str, request: Request, joined: CallerTransaction | None = None
) -> Loaded:
    """Raises `Refused`, with the reason and the safe alternatives."""
    return engine.change(run_id, lambda log, now: apply(log, engine.catalog, now, request), joined)


def apply(log: Log, catalog: Catalog, now: float, request: Request) -> None:
    """Records the move in a log in memory."""
    _guard(log, catalog, now, request)
    move, ref = request.move, target(log)
    data = signature(request.by, request.note)
    if move is Move.APPLIED and ref:
        data["result"] = _stored_result(catalog, ref, request.result)
    if request.new_key:
        data["new_key"] = True
    _record(log, catalog, now, move, ref, data)


def explain(log: Log, catalog: Catalog, now: float) -> list[Advice]:
    """The advice for a person. It tries each move on a copy, to see if the run would turn back."""
    ref, advice = target(log), advise(log, catalog, now)
    if log.state is not RunState.PARKED or log.first(EntryType.ROLLBACK):
        return advice
    rollbacks = {}
    for move in (each.move for each in advice if each.safe and each.move in _FORWARD):
        trial = log.fork()
        _record(trial, catalog, now, move, ref, {"result": "null"} if move is Move.APPLIED else {})
        quiet_at = Evidence(log, ref, catalog.action(ref), now).quiet_at() if ref else 0
        for moment in (now, max(now, quiet_at)):
            advance(trial, catalog, moment)
        if turn := trial.first(EntryType.ROLLBACK):
            rollbacks[move] = f"{turn.ref.step} failed" if turn.ref else turn.data["reason"]
    return advise(log, catalog, now, rollbacks) if rollbacks else advice


def _record(
    log: Log, catalog: Catalog, now: float, move: Move, ref: Ref | None, data: dict[str, Any]
) -> None:
    aside = side_letters(log) if move is Move.CLOSE else []
    log.add_event(Event(_EVENTS[move], aside[0].ref if aside else ref, data), now)

    if move is Move.RETRY and ref:  # Or one outage would park the run once for each item.
        for other in stopped_alike(log, catalog, now, ref):
            log.add_event(Event(EntryType.RETRY, other, data), now)
    if move is Move.COMPENSATE and ref and not log.first(EntryType.ROLLBACK):
        step = Evidence(log, ref, catalog.action(ref), now)
        log.add_event(rollback(cause_of(step), step.last_words(), ref), now)
    if aside:
        answered = aside
    else:
        letters = log.open_letters()
        answered = [d for d in letters if d.ref == ref and d.reason not in _ONLY_CLOSED]
        if move is Move.CLOSE:
            log.set_state(RunState.CLOSED)
    for letter in answered:
        resolve_letter(log, letter, now)


def _guard(log: Log, catalog: Catalog, now: float, request: Request) -> None:
    current = letters_version(log) or 0
    if request.seen not in (None, current):
        now_is = "has another dead letter now" if current else f"is {log.state}, not parked"
        raise Refused(
            f"Refused: {request.move} of run {log.id!r}. The run has moved on since you read it, "
            f"and {now_is}. Read it again."
        )
    asked = next(each for each in advise(log, catalog, now) if each.move is request.move)
    if not asked.safe:
        raise Refused(
            f"Refused: {request.move} of run {log.id!r}. {asked.reason}",
            [each for each in explain(log, catalog, now) if each.safe],
        )


def _stored_result(catalog: Catalog, ref: Ref, result: object) -> str:
    step = catalog.step(ref.step)
    if ref.role is Role.COMPENSATION or step is None:
        return tagged.dump(result, "result")
    try:
        return step.codec.encode(result)
    except InvalidValue as error:
        raise InvalidValue(
            f"Give the result that {step.name} would have returned (--result JSON): {error}"
        ) from None


def _local_user() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        user = "unknown"
    return f"{user}@{socket.gethostname()}"
