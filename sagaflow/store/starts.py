"""Stores new runs, in one round trip."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic
from uuid import uuid4

from sagaflow.core.declare.catalog import SagaDefinition
from sagaflow.core.log.log import FORMAT, Log
from sagaflow.core.values.encryption import Keys
from sagaflow.store.db.clock import Clock
from sagaflow.store.db.database import Executor
from sagaflow.store.db.hot import Hot
from sagaflow.store.runs import Lag, Loaded, to_json

_START = Hot(
    "SELECT sagaflow.start(%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)",
    lambda array: [float(each) for each in array[1:-1].split(",")],
)


@dataclass(slots=True)
class NewRun:
    """What a start gives the store."""

    id: str
    input: str
    lock: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    given: object = None  # What `input` was made from.
    carried: str | None = None
    trace: str | None = None
    secret: str = field(default_factory=lambda: str(uuid4()))

    def encrypted(self, keys: Keys) -> tuple[str, str | None, str | None]:
        """Its input, its carried values and its trace."""
        return (
            keys.encrypt(self.input, "input", self.id),
            keys.encrypt(self.carried, "carried", self.id),
            keys.encrypt(self.trace, "trace", self.id),
        )


def insert(
    executor: Executor,
    keys: Keys,
    saga: SagaDefinition,
    new: NewRun,
    queue: str,
    backlog: int | None,
) -> tuple[Loaded, bool] | None:
    """None if the id is taken. Else the run, and whether the caller is to send its wake-up.

    The sweeper sends it instead if `backlog` of them are waiting, so always with 0.
    """
    (input, carried, trace), tags = new.encrypted(keys), to_json(new.tags) if new.tags else None
    run, asked = (new.id, saga.name, saga.plan.stored, input, new.secret, queue), monotonic()
    row = executor.scalar(
        _START, (*run, saga.deadline, backlog, trace, new.lock, FORMAT, carried, tags)
    )
    if row is None:
        return None
    return _fresh(keys, saga, new, queue, Clock(row[0], asked, monotonic())), bool(row[1])


def insert_many(
    executor: Executor, keys: Keys, saga: SagaDefinition, runs: Sequence[NewRun], queue: str
) -> dict[str, Loaded]:
    """Those whose ids were free."""
    rows = []
    for new in runs:
        input, carried, trace = new.encrypted(keys)
        rows.append((new.id, input, new.secret, new.lock, new.tags, carried, trace))
    asked = monotonic()
    document = executor.scalar(
        "SELECT sagaflow.start_many(%s, %s, %s, %s, NULL, %s, %s)",
        (saga.name, saga.plan.stored, queue, saga.deadline, to_json(rows), FORMAT),
    )
    times, answered = json.loads(document), monotonic()
    return {
        new.id: _fresh(keys, saga, new, queue, Clock(times[new.id], asked, answered))
        for new in runs
        if new.id in times
    }


def _fresh(keys: Keys, saga: SagaDefinition, new: NewRun, queue: str, clock: Clock) -> Loaded:
    """A new run, for its starter to read."""
    now = clock.reading
    deadline = None if saga.deadline is None else now + saga.deadline
    log = Log(new.id, saga.name, saga.plan, new.input, new.secret, queue, now, deadline)
    log.updated_at, log.idle_since, log.lock, log.carried = now, now, new.lock, new.carried
    return Loaded(log, clock, keys, Lag.NEWS)  # It lacks its wake.
