"""Loads and saves a run's log, in one round trip each."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf
from time import monotonic
from typing import Any, NamedTuple

from sagaflow.core.changes.coordinate import Answer
from sagaflow.core.changes.draft import Changes
from sagaflow.core.changes.past_rounds import has_answer_without_call
from sagaflow.core.errors import UNKNOWN_FORMAT, RunNotFound, RunTooNew
from sagaflow.core.log.address import Address
from sagaflow.core.log.contract import Contract
from sagaflow.core.log.log import FORMAT, Attempt, DeadLetterRow, Entry, Hold, Log, Report, Wake
from sagaflow.core.log.plan import Plan
from sagaflow.core.log.states import FINAL, EntryType, Kind, Lane, Outcome, Reason, RunState, Stake
from sagaflow.core.rules.decision import Bookmarks
from sagaflow.core.text.printing import ErrorInfo, literal
from sagaflow.core.values.copies import Copies
from sagaflow.core.values.encryption import Keys
from sagaflow.core.views.readability import Unread
from sagaflow.store import encrypted
from sagaflow.store.db.clock import Clock
from sagaflow.store.db.database import Database, Executor
from sagaflow.store.db.hot import Hot
from sagaflow.store.db.transactions import FREE_IF_FROZEN, read_committed

to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode

_LOAD = Hot("SELECT sagaflow.load_v4(%s, %s)", str)
_LOAD_NEWS = Hot("SELECT sagaflow.load_v4(%s, false, %s, CAST(%s AS integer[]))", str)
_LOAD_MANY = Hot(
    "SELECT CAST(json_object_agg(id, sagaflow.load_v4(id, %s)) AS text) "
    "FROM json_array_elements_text(CAST(%s AS json)) id",
    str,
)
_SAVE = Hot("SELECT sagaflow.save_v4(%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)", str)
_SAVE_MANY = Hot("SELECT sagaflow.save_many(%s, %s, %s, %s)", str)
_SAVE_SHARED = Hot(
    "SELECT max(sagaflow.save_many(%s, %s, %s, %s)) "
    "WHERE current_setting('transaction_isolation') = 'read committed'",
    str,
)


class Lag(Enum):
    """How far a log in memory may be from the store's."""

    NONE = auto()
    NEWS = auto()  # More may have happened.
    UNKNOWN = auto()  # A statement failed, and after a failover even what it holds may be gone.


@dataclass(slots=True)
class Loaded:
    """A run's log, with the store's clock and what one reader or writer remembers about it."""

    log: Log
    clock: Clock
    keys: Keys
    lag: Lag = Lag.NONE
    unread: Unread = field(default_factory=Unread)
    copies: Copies = field(default_factory=Copies)
    bookmarks: Bookmarks | None = None
    origin: object = None  # The server's start and the run's secret, as they were read.
    # Sent to be saved, with no word that they were. By the `mark` of their changes.
    unconfirmed: Mapping[object, Answer] = field(default_factory=dict)

    def waited(self, queue: str) -> float:
        """How long it has been due there, or infinity if it no longer is."""
        wake = self.log.wakes.get(queue)
        return self.clock.earliest() - wake.due_at if wake else inf


class Saved(NamedTuple):
    """A save that was made, with what the provider of its claim has said."""

    clock: Clock
    trial: bool = False
    call_at: float = 0


class Declined(NamedTuple):
    """A save that was not made, though the breaker has heard of its report unless it is APART."""

    why: str  # That, LOCKED, or why the provider holds its claim.


APART = "apart"  # It concerns a provider's row, which this transaction must not lock.
LOCKED = "locked"  # A transaction holds the run, and a statement for many waits for none.


class Packed(NamedTuple):
    """One run's save, as a statement for many takes it."""

    id: str
    row: tuple[object, ...]
    providers: tuple[str | None, str | None]  # That of its claim, and the one that has answered.


def load(executor: Executor, keys: Keys, id: str, *, abridged: bool = False) -> Loaded:
    """`abridged` leaves out the past rounds, which a worker has no use for."""
    asked = monotonic()
    return _loaded(keys, id, executor.scalar(_LOAD, (id, abridged)), asked)


def load_many(
    executor: Executor, keys: Keys, ids: Sequence[str], *, abridged: bool = False
) -> dict[str, Loaded]:
    """Those that exist."""
    asked = monotonic()
    documents = json.loads(executor.scalar(_LOAD_MANY, (abridged, to_json(ids))) or "{}")
    return {id: _loaded(keys, id, text, asked) for id, text in documents.items() if text}


def refresh(executor: Executor, run: Loaded) -> None:
    """Where it can, it reads only the news, since a long run's log is large."""
    log, asked = run.log, monotonic()
    if run.lag is Lag.NEWS and (known := log.version):
        again = "{" + ",".join(map(str, log.attempts.unreported)) + "}"
        document = executor.scalar(_LOAD_NEWS, (log.id, known, again))
        # After a crash or a failover that lost commits, the news may be of another history than
        # ours. A worker's claim is the last thing that it saved, so it must be there.
        if document and all(a.id in document for a in log.attempts.unreported.values()):
            news = _loaded(run.keys, log.id, document, asked, run)
            same_history = news.origin == run.origin and log.version >= known
            if same_history and not has_answer_without_call(log):
                run.clock, run.lag = news.clock, Lag.NONE
                return
    whole = load(executor, run.keys, log.id)
    run.log, run.clock, run.lag = whole.log, whole.clock, Lag.NONE
    run.unread, run.bookmarks, run.origin = whole.unread, None, whole.origin


def _loaded(
    keys: Keys, id: str, document: str | None, asked: float, known: Loaded | None = None
) -> Loaded:
    answered = monotonic()
    if document is None:
        raise RunNotFound(f"There is no run {literal(id)}.")
    format, now, origin, fixed, *rest = json.loads(document)
    if format > FORMAT:
        raise RunTooNew(literal(id))
    try:
        log = known.log if known else _started(keys, id, fixed)
        unread = known.unread if known else Unread()
        _read(keys, log, unread, *rest)
    except UNKNOWN_FORMAT as unknown:  # Whatever its number says.
        raise RunTooNew(literal(id)) from unknown
    return Loaded(log, Clock(now, asked, answered), keys, unread=unread, origin=origin)


def _started(keys: Keys, id: str, fixed: list[Any]) -> Log:
    saga, plan, input, *more, trace, lock, carried = fixed
    log = Log(id, saga, Plan.parse(plan), keys.decrypt(input, "input", id), *more)
    log.trace, log.lock = keys.decrypt(trace, "trace", id), lock
    log.carried = keys.decrypt(carried, "carried", id)
    return log


def _read(keys: Keys, log: Log, unread: Unread, moving: Any, *rows: Any) -> None:
    wakes, holds, attempts, entries, letters = (each or () for each in rows)
    state, log.updated_at, log.version, log.idle_since, log.pruned_at, log.lock_holder = moving
    log.state = RunState(state)
    log.wakes = {queue: Wake(due_at, sent_at) for queue, due_at, sent_at in wakes}
    log.holds = {
        Address.parse(step, role): Hold(provider, queue, Stake(stake), Lane(lane), *times)
        for step, role, provider, queue, stake, lane, *times in holds
    }
    for row in attempts:
        log.attempts.put(attempt := _attempt(keys, log.id, row))
        if attempt.result and attempt.outcome is Outcome.APPLIED:
            unread.results.append((attempt.address, attempt.result))
    for seq, at, type, step, role, stored in entries:
        data = encrypted.entry_data(keys.decrypt, stored, log.id, seq)
        log.entries.add(Entry(EntryType(type), step and Address.parse(step, role), data, seq, at))
        if step and data.get("result") and "untyped" not in data:
            unread.results.append((Address.parse(step, role), data["result"]))
    log.dead_letters = read = dict(log.dead_letters)
    for seq, step, role, action, reason, stored, *rest in letters:
        address, detail = Address.parse(step, role), keys.decrypt(stored, "detail", log.id, seq)
        read[seq] = DeadLetterRow(seq, address, action, Reason(reason), detail, *rest)


def save(
    executor: Executor,
    keys: Keys,
    id: str,
    changes: Changes,
    *,
    atomic: bool = False,
    lead: float = 0,
) -> Saved | Declined | None:
    """None if someone else wrote first. A rate may put the call up to `lead` seconds ahead."""
    asked, rows = monotonic(), to_json(_rows_of(keys, id, changes))
    run = id, changes.since, changes.version, changes.state.value, rows
    idleness = changes.idle_since, changes.same_stall
    reply = executor.scalar(_SAVE, (*run, *idleness, FORMAT, *_providers_of(changes), atomic, lead))
    return _outcome(reply, asked, monotonic())


def pack(keys: Keys, id: str, changes: Changes) -> Packed:
    rows, providers = _rows_of(keys, id, changes), _providers_of(changes)
    is_plain = rows.keys() <= _PLAIN and not changes.wakes
    run = id, changes.since, changes.version, changes.state, changes.idle_since, changes.same_stall
    return Packed(id, (*run, *providers, is_plain, rows), providers)


def save_many(executor: Executor, keys: Keys, changes: Mapping[str, Changes]) -> dict[str, Clock]:
    """In one statement. It leaves out the runs that someone else has written to, or holds."""
    saves = [pack(keys, *each) for each in changes.items()]
    outcomes = _save_packed(executor, _SAVE_MANY, saves, 0) or {}
    return {id: outcome.clock for id, outcome in outcomes.items() if isinstance(outcome, Saved)}


def save_shared(
    database: Database, saves: Sequence[Packed], lead: float
) -> dict[str, Saved | Declined | None]:
    """One commit for different runs. Above READ COMMITTED, any of them could fail the others."""
    if outcomes := _save_packed(database, _SAVE_SHARED, saves, lead):
        return outcomes
    with read_committed(database) as transaction:
        transaction.scalar(FREE_IF_FROZEN)
        return _save_packed(transaction, _SAVE_MANY, saves, lead) or {}


def _save_packed(
    executor: Executor, sql: Hot, saves: Sequence[Packed], lead: float
) -> dict[str, Saved | Declined | None] | None:
    texts = to_json([each.row for each in saves])
    names = to_json([*{name for each in saves for name in each.providers if name}])
    asked = monotonic()
    if (reply := executor.scalar(sql, (texts, names, FORMAT, lead))) is None:
        return None
    answered, (now, said) = monotonic(), json.loads(reply)
    saved = Saved(Clock(now, asked, answered))
    return {id: _outcome(said[id], asked, answered) if id in said else saved for id, _, _ in saves}


def _outcome(reply: str | None, asked: float, answered: float) -> Saved | Declined | None:
    if reply is None:
        return None
    if reply.isalpha():
        return Declined(reply)
    now, *said = reply.split()
    clock = Clock(float(now), asked, answered)
    return Saved(clock, said[0] == "trial", float(said[1])) if said else Saved(clock)


def confirm(executor: Executor) -> None:
    """Once this has committed, what was read before it is durable.

    Reading alone does not prove that: a primary shows a commit that its standby never got.
    """
    executor.scalar("SELECT sagaflow.confirm()")


def hand_over(executor: Executor, keys: Keys, id: str, attempt: Attempt, report: Report) -> None:
    """Records a report in a run that cannot be read here, and wakes it for another worker."""
    row = to_json(_report_row(keys, id, attempt.ended(report, None, None)))
    if not executor.scalar("SELECT sagaflow.hand_over(%s, CAST(%s AS jsonb))", (id, row)):
        raise RunNotFound(f"Run {literal(id)} no longer has this attempt.")


def standing_of(executor: Executor, id: str) -> tuple[RunState, int]:
    """Its state and its version."""
    sql = "SELECT coalesce(ended_as, state) || ' ' || version FROM sagaflow.run WHERE id = %s"
    if (row := executor.scalar(sql, (id,))) is None:
        raise RunNotFound(f"There is no run {literal(id)}.")
    state, version = row.split()
    return RunState(state), int(version)


def sizes_of(executor: Executor, ids: Sequence[str]) -> dict[str, int]:
    """Their versions, with which the time and the memory to load them grow."""
    sql = "SELECT CAST(json_object_agg(id, version) AS text) FROM sagaflow.run WHERE id = ANY (%s)"
    return dict(json.loads(executor.scalar(sql, (list(ids),)) or "{}"))


def saga_of(executor: Executor, id: str) -> str | None:
    saga: str | None = executor.scalar("SELECT saga FROM sagaflow.run WHERE id = %s", (id,))
    return saga


def _attempt(keys: Keys, run_id: str, row: list[Any]) -> Attempt:
    seq, id, step, role, kind, action, number, key, contract, queue, worker, *rest = row
    *lease, outcome, end_seq, ended_at, result, error_type, error_text, after, sure, summary = rest
    result, error = keys.decrypt(result, "result", run_id, seq), None
    if error_type is not None:
        error = ErrorInfo(error_type, keys.decrypt(error_text, "error_text", run_id, seq))
    claim = seq, id, Address.parse(step, role), Kind(kind), action, number, key
    report = outcome and Outcome(outcome), result, error, after, sure, summary
    return Attempt._make(
        (*claim, Contract.parse(contract), queue, worker, *lease, end_seq, ended_at, *report)
    )


def _report_row(keys: Keys, run_id: str, a: Attempt) -> tuple[object, ...]:
    result = keys.encrypt(a.result, "result", run_id, a.seq)
    error = a.error and (a.error.type, keys.encrypt(a.error.text, "error_text", run_id, a.seq))
    return (
        *(a.seq, a.outcome, a.end_seq, a.ended_at, result, *(error or (None, None))),
        *(a.retry_after, a.conclusive, a.id, a.error_summary),
    )


def _columns(address: Address | None) -> tuple[object, ...]:
    return (str(address), address.role) if address else (None, None)


def _entry_row(keys: Keys, run_id: str, entry: Entry) -> tuple[object, ...]:
    data = encrypted.entry_data(keys.encrypt, entry.data, run_id, entry.seq)
    return entry.seq, entry.at, entry.type, *_columns(entry.address), to_json(data)


def _letter_row(keys: Keys, run_id: str, letter: DeadLetterRow) -> tuple[object, ...]:
    seq, address, action, reason, detail, *rest = letter
    stored = keys.encrypt(detail, "detail", run_id, seq)
    return seq, *_columns(address), action, reason, stored, *rest


def _providers_of(changes: Changes) -> tuple[str | None, str | None]:
    return changes.claim.provider if changes.request and changes.claim else None, changes.answered


_PLAIN = {"report", "claim", "ended", "wakes"}  # What save_many writes for all its runs at once.


def _rows_of(keys: Keys, id: str, changes: Changes) -> dict[str, object]:
    rows: dict[str, object] = {}
    if a := changes.report:
        rows["report"] = _report_row(keys, id, a)
    if a := changes.claim:
        rows["claim"] = (
            *(a.seq, a.id, *_columns(a.address), a.kind, a.action, a.number, a.key),
            *(a.contract.stored, a.queue, a.worker, a.started_at, a.lease_until, changes.request),
        )
        if changes.request and (changes.request.spacing or changes.request.concurrency):
            rows["ask"] = True
    if changes.failure:
        rows["failure"], rows["ask"] = changes.failure, True
    if changes.holds is not None:
        rows["holds"] = [(*_columns(whole), *hold) for whole, hold in changes.holds.items()]
    if changes.state_changed and changes.state in FINAL:
        rows["ended"] = True
    if changes.wakes is not None:
        rows["wakes"] = [(queue, *wake) for queue, wake in changes.wakes.items()]
    if changes.entries:
        rows["events"] = [_entry_row(keys, id, each) for each in changes.entries]
    if changes.dead_letters:
        rows["letters"] = [_letter_row(keys, id, each) for each in changes.dead_letters.values()]
    if changes.alerts:
        rows["alerts"] = [
            (each.type, each.letter, to_json(encrypted.alert_to_store(keys, each.data)))
            for each in changes.alerts
        ]
    return rows
