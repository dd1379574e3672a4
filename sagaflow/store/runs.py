"""Starts, loads and saves a run's log, in one round trip each."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any
from uuid import uuid4

from sagaflow.core.changes.reports import Report
from sagaflow.core.declare.catalog import SagaDefinition
from sagaflow.core.errors import RunNotFound
from sagaflow.core.log.contract import Contract
from sagaflow.core.log.formats import FORMAT, RunTooNew
from sagaflow.core.log.log import Attempt, Event, Letter, Log, Ref, Wake
from sagaflow.core.log.plan import Plan
from sagaflow.core.log.states import FINAL, EntryType, Kind, Outcome, Reason, Role, RunState
from sagaflow.core.text.printing import ErrorInfo
from sagaflow.core.views.idleness import idleness
from sagaflow.store.db.clock import Clock
from sagaflow.store.db.database import Executor
from sagaflow.store.db.hot import Hot

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

_START = Hot(
    "SELECT sagaflow.start(%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)",
    lambda array: [float(each) for each in array[1:-1].split(",")],
)
_LOAD = Hot("SELECT sagaflow.load_v2(%s)", str)
_LOAD_NEWS = Hot("SELECT sagaflow.load_v2(%s, %s, CAST(%s AS integer[]))", str)
_LOAD_MANY = Hot(
    "SELECT CAST(json_object_agg(id, sagaflow.load_v2(id)) AS text) "
    "FROM json_array_elements_text(CAST(%s AS json)) id",
    str,
)
_SAVE = Hot("SELECT sagaflow.save_v2(%s, %s, %s, %s, %s, %s, %s, %s)", float)


@dataclass(slots=True)
class Loaded:
    log: Log
    clock: Clock


@dataclass(slots=True)
class NewRun:
    id: str
    input: str
    lock: str | None
    given: object = None  # What `input` was made from.
    carried: str | None = None
    secret: str = field(default_factory=lambda: str(uuid4()))


def insert(
    executor: Executor,
    saga: SagaDefinition,
    new: NewRun,
    queue: str,
    *,
    backlog: int | None,
    trace: str | None = None,
) -> tuple[Loaded, bool] | None:
    """None if the id is taken. Else the run, and whether the caller is to send its wake-up.

    The sweeper sends it instead if `backlog` of them are waiting, so always with 0.
    """
    asked = monotonic()
    row = executor.scalar(
        _START,
        (
            *(new.id, saga.name, saga.plan.stored, new.input, new.secret),
            *(queue, saga.deadline, backlog, trace, new.lock, FORMAT, new.carried),
        ),
    )
    if row is None:
        return None
    return _fresh(saga, new, queue, Clock(row[0], asked, monotonic())), bool(row[1])


def insert_many(
    executor: Executor,
    saga: SagaDefinition,
    runs: Sequence[NewRun],
    queue: str,
    trace: str | None = None,
) -> dict[str, Loaded]:
    """Those whose ids were free. They all carry what the first does."""
    carried = runs[0].carried if runs else None
    rows, asked = [(new.id, new.input, new.secret, new.lock) for new in runs], monotonic()
    document = executor.scalar(
        "SELECT sagaflow.start_many(%s, %s, %s, %s, %s, %s, %s, %s)",
        (saga.name, saga.plan.stored, queue, saga.deadline, trace, _to_json(rows), FORMAT, carried),
    )
    times, answered = json.loads(document), monotonic()
    return {
        new.id: _fresh(saga, new, queue, Clock(times[new.id], asked, answered))
        for new in runs
        if new.id in times
    }


def wrote(sql: str, answer: object) -> bool:
    """Whether a statement of this module, which gave this answer, changed a run."""
    writes = sql.startswith(("SELECT sagaflow.start", "SELECT sagaflow.save"))
    return writes and answer not in (None, False, "{}")


def _fresh(saga: SagaDefinition, new: NewRun, queue: str, clock: Clock) -> Loaded:
    """A new run, for its starter to read."""
    now = clock.reading
    deadline = None if saga.deadline is None else now + saga.deadline
    log = Log(new.id, saga.name, saga.plan, new.input, new.secret, queue, now, deadline)
    log.updated_at, log.idle_since, log.lock, log.carried = now, now, new.lock, new.carried
    return Loaded(log, clock)


def load(executor: Executor, id: str) -> Loaded:
    asked = monotonic()
    return _loaded(id, executor.scalar(_LOAD, (id,)), asked)


def load_many(executor: Executor, ids: Sequence[str]) -> dict[str, Loaded]:
    """Those that exist."""
    asked = monotonic()
    documents = json.loads(executor.scalar(_LOAD_MANY, (_to_json(ids),)) or "{}")
    return {id: _loaded(id, text, asked) for id, text in documents.items() if text}


def reload(executor: Executor, loaded: Loaded) -> Loaded:
    """Drops what is unsaved and reads only the news, since a long run's log is large."""
    log, asked = loaded.log, monotonic()
    if not log.saved_version:
        return load(executor, log.id)
    log.discard_changes()
    known, unreported = log.version, log.unreported()
    again = "{" + ",".join(str(attempt.seq) for attempt in unreported) + "}"
    document = executor.scalar(_LOAD_NEWS, (log.id, known, again))
    # After a failover that lost commits, the news may be of another history than ours. A worker's
    # claim is the last thing that it saved, so if that is there, all before it is too.
    if document is not None and all(attempt.id in document for attempt in unreported):
        loaded = _loaded(log.id, document, asked, log)
        if log.version >= known:
            return loaded
    return load(executor, log.id)


def _loaded(id: str, document: str | None, asked: float, log: Log | None = None) -> Loaded:
    answered = monotonic()
    if document is None:
        raise RunNotFound(f"There is no run {id!r}.")
    format, now, *parts = json.loads(document)
    if format > FORMAT:
        raise RunTooNew(id)
    try:
        return Loaded(_read(id, log, *parts), Clock(now, asked, answered))
    except (KeyError, TypeError, ValueError) as unknown:  # Whatever its number says.
        raise RunTooNew(id) from unknown


def _read(id: str, log: Log | None, fixed: Any, moving: Any, *rows: Any) -> Log:
    wakes, attempts, events, letters = rows
    if log is None:
        saga, plan, input, secret, queue, created_at, deadline, trace, lock, carried = fixed
        log = Log(id, saga, Plan.parse(plan), input, secret, queue, created_at, deadline, trace)
        log.lock, log.carried = lock, carried
    state, log.updated_at, log.version, log.idle_since, log.pruned_at, log.lock_holder = moving
    log.state = RunState(state)
    log.wakes = {queue: Wake(due_at, sent_at) for queue, due_at, sent_at in wakes or ()}
    for row in attempts or ():
        log.index_attempt(_attempt(row))
    for seq, at, type, step, role, data in events or ():
        log.index_event(Event(EntryType(type), step and Ref(step, Role(role)), data, seq, at))
    log.letters = [
        Letter(seq, Ref(step, Role(role)), action, Reason(reason), *rest)
        for seq, step, role, action, reason, *rest in letters or ()
    ]
    log.mark_saved()
    return log


def save(executor: Executor, loaded: Loaded) -> bool:
    """False if someone else wrote first. The log must then be reloaded."""
    log, asked = loaded.log, monotonic()
    idle, changes = idleness(log, loaded.clock.earliest()), _to_json(_changes(log))
    now = executor.scalar(
        _SAVE, (log.id, log.saved_version, log.version, log.state.value, changes, *idle, FORMAT)
    )
    if now is None:
        return False
    loaded.clock = Clock(now, asked, monotonic())
    log.updated_at, log.idle_since = now, idle.since
    log.mark_saved()
    return True


def confirm(executor: Executor) -> None:
    """Once this has committed, what was read before it is durable.

    Reading alone does not prove that: a primary shows a commit that its standby never got.
    """
    executor.scalar("SELECT sagaflow.confirm()")


def hand_over(executor: Executor, id: str, attempt: Attempt, report: Report) -> None:
    """Records a report in a run that is too new to be read, and wakes it for another worker."""
    row = _to_json(_report_row(attempt, report))
    if not executor.scalar("SELECT sagaflow.hand_over(%s, CAST(%s AS jsonb))", (id, row)):
        raise RunNotFound(f"Run {id!r} no longer has this attempt.")


def state_of(executor: Executor, id: str) -> RunState:
    state = executor.scalar(
        "SELECT coalesce(ended_as, state) FROM sagaflow.run WHERE id = %s", (id,)
    )
    if state is None:
        raise RunNotFound(f"There is no run {id!r}.")
    return RunState(state)


def _attempt(row: list[Any]) -> Attempt:
    seq, id, step, role, kind, action, number, key, contract, queue, worker, *rest = row
    started_at, lease_until, overdue, lost_at, outcome, end_seq, ended_at, *report = rest
    result, error_type, error_text, retry_after, conclusive, error_summary = report
    return Attempt(
        *(
            seq,
            id,
            Ref(step, Role(role)),
            Kind(kind),
            action,
            number,
            key,
            Contract.parse(contract),
        ),
        *(queue, worker, started_at, lease_until, overdue, lost_at),
        outcome=outcome and Outcome(outcome),
        end_seq=end_seq,
        ended_at=ended_at,
        result=result,
        error=None if error_type is None else ErrorInfo(error_type, error_text),
        retry_after=retry_after,
        conclusive=conclusive,
        error_summary=error_summary,
    )


def _report_row(a: Attempt, report: Attempt | Report) -> tuple[object, ...]:
    return (
        *(a.seq, report.outcome, a.end_seq, a.ended_at, report.result),
        *(report.error or (None, None)),
        *(report.retry_after, report.conclusive, a.id, report.error_summary),
    )


def _changes(log: Log) -> dict[str, object]:
    changes = log.changes
    rows: dict[str, object] = {}
    if a := changes.report:
        rows["report"] = _report_row(a, a)
    if a := changes.claim:
        rows["claim"] = (
            *(a.seq, a.id, *a.ref, a.kind, a.action, a.number, a.key, a.contract.stored),
            *(a.queue, a.worker, a.started_at, a.lease_until),
        )
    if changes.state and log.state in FINAL:
        rows["ended"] = True
    if changes.wakes:
        rows["wakes"] = [(queue, *wake) for queue, wake in log.wakes.items()]
    if changes.events:
        rows["events"] = [
            (e.seq, e.at, e.type, *(e.ref or (None, None)), _to_json(e.data))
            for e in changes.events
        ]
    if changes.letters:
        rows["letters"] = [
            (d.seq, *d.ref, d.action, d.reason, d.detail, d.parks, d.opened_at, d.resolved_at)
            for d in changes.letters.values()
        ]
    if changes.alerts:
        rows["alerts"] = [(a.type, a.letter, _to_json(a.data)) for a in changes.alerts]
    return rows
