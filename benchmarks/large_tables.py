"""What operators' queries and the sweeper cost with a million finished runs.

A search is timed as a whole. Any other figure is the time spent in the database's statements, as
the client sees it over a local socket. Exits 1 if a median is over its budget.
"""

import statistics
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import click
import psycopg
from celery import Celery

from benchmarks import large_tables_search as searching
from sagaflow import Sagaflow
from sagaflow.app.operator import Operator
from sagaflow.core.log.contract import Contract
from sagaflow.core.log.states import RunState
from sagaflow.core.values.encryption import Keys
from sagaflow.runtime.sweeper.periodic import BATCH
from sagaflow.store import (
    counts,
    deliveries,
    finding,
    health,
    id_index,
    leases,
    pruning,
    queries,
    runs,
    stalls,
    wakes,
)
from sagaflow.store.db.database import Database, Parameters
from sagaflow.testing.servers import Postgres

BUDGET_MS = 200
SEARCH_BUDGET_MS = 50
REPEATS = 7
DAY = timedelta(days=1)


class TimedDatabase(Database):
    spent = 0.0

    def rows(self, sql: str, parameters: Parameters = ()) -> list[tuple[Any, ...]]:
        began = perf_counter()
        rows = super().rows(sql, parameters)
        self.spent += perf_counter() - began
        return rows


def declare(url: str) -> Sagaflow:
    sagas = Sagaflow(Celery(set_as_current=False), url)
    a, b, c, d = (
        sagas.step(idempotent=True, harmless=True, name=f"step_{n}")(lambda ctx: None)
        for n in range(1, 5)
    )
    for name in ("rare", *(f"saga_{n}" for n in range(10))):
        sagas.saga(name, a | b | c | d)
    return sagas


def fill(url: str, plan: str, **sizes: int) -> None:
    """As a sweeper that has caught up would leave it."""
    insert(url, plan, **sizes)
    index(url)


def insert(url: str, plan: str, **sizes: int) -> None:
    script = Path(__file__).with_name("large_tables_fill.sql").read_text()
    terms = Contract(timeout=30, settle=60, attempts=10).stored
    with psycopg.connect(url, autocommit=True, cursor_factory=psycopg.ClientCursor) as connection:
        connection.execute("SET jit = off")
        connection.execute(script, {**sizes, "plan": plan, "terms": terms})
        while connection.execute("SELECT sagaflow.tally(20000)").fetchone() != (0,):
            pass
        connection.execute("VACUUM ANALYZE")


def index(url: str) -> None:
    with closing(Database(url)) as database:
        while id_index.pack(database, enough=1):
            pass
        # These stand for sagas that take days, whose runs are indexed while they are live.
        database.rows(
            "UPDATE sagaflow.id_block SET state = NULL WHERE saga IN ('saga_7', 'saga_8')"
        )
        database.rows("VACUUM ANALYZE sagaflow.unindexed, sagaflow.id_block")


def sweep(database: Database, keys: Keys) -> None:
    """Every duty once, though most come round far less often than a pass."""
    leases.expire(database, BATCH)
    wakes.release_lost(database, BATCH)
    wakes.take_probes(database)
    wakes.take_due(database, BATCH)
    health.beat(database)
    counts.tally(database, BATCH)
    id_index.pack(database)
    stalls.find(database, 2700, BATCH)
    mailbox = deliveries.Mailbox(database, "webhook", 10)
    mailbox.attend()
    mailbox.take()
    pruning.prune_batch(database, keys, 400 * DAY.total_seconds(), BATCH)


def overview(database: Database, keys: Keys) -> None:
    counts.counts_by_saga_and_state(database)
    queries.dead_letter_causes(database)
    queries.open_dead_letters(database, keys, limit=10)


def cases(database: Database, sagas: Sagaflow) -> dict[str, Callable[[], object]]:
    listing = partial(finding.list_runs, database)
    keys, collector = sagas._engine.keys, sagas.collector()
    collector.strict = True
    middle = listing(older_than=180 * DAY)[0].id
    return {
        "list": listing,
        "list --state completed": partial(listing, state=RunState.COMPLETED),
        "list --state closed (rare)": partial(listing, state=RunState.CLOSED),
        "list --saga (common)": partial(listing, saga="saga_3"),
        "list --saga (rare)": partial(listing, saga="rare"),
        "list --saga --state": partial(listing, saga="rare", state=RunState.COMPLETED),
        "list --older-than 300d": partial(listing, older_than=300 * DAY),
        "list --newer-than 1d": partial(listing, newer_than=DAY),
        "list --after (half way)": partial(listing, after=middle),
        "show": partial(runs.load, database, keys, middle),
        "dlq list (all)": partial(queries.open_dead_letters, database, keys),
        "console: overview": partial(overview, database, keys),
        "console: dead letters": partial(
            queries.open_dead_letters, database, keys, saga="rare", limit=50
        ),
        "metrics": collector.collect,
        "check": partial(
            Operator(sagas).check, ("schema", "sweeper", "backlog", "steps", "alerts"), DAY
        ),
        "a sweep": partial(sweep, database, keys),
        f"prune, a batch of {BATCH}": partial(pruning.prune_batch, database, keys, 86400, BATCH),
    }


def report(name: str, milliseconds: list[float], budget: float, note: object = "") -> list[str]:
    """Returns the name if it is over the budget."""
    median = statistics.median(milliseconds)
    click.echo(f"{name:44}{median:10.1f}{max(milliseconds):10.1f}{note:>8}")
    return [name] if median > budget else []


def time_searches(database: Database) -> list[str]:
    over = []
    for name, filters in searching.searches(database).items():
        times, found = zip(
            *(searching.timed(database, filters) for _ in range(REPEATS)), strict=True
        )
        over += report(name, list(times), SEARCH_BUDGET_MS, found[0])
    for length in searching.PART_LENGTHS:
        parts = searching.random_parts(length)
        spread = [searching.timed(database, {"search": part})[0] for part in parts]
        over += report(
            f"{len(parts)} random parts of {length} characters", spread, SEARCH_BUDGET_MS
        )
    return over


def time_cases(database: TimedDatabase, sagas: Sagaflow) -> list[str]:
    over = []
    for name, case in cases(database, sagas).items():
        times = []
        for _ in range(REPEATS):
            database.spent = 0
            case()
            times.append(database.spent * 1000)
        over += report(name, times, BUDGET_MS)
    return over


@click.command(help=__doc__)
@click.option("--finished", type=click.IntRange(1000), default=1_000_000, show_default=True)
@click.option("--running", type=click.IntRange(0), default=5000, show_default=True)
@click.option("--parked", type=click.IntRange(0), default=1000, show_default=True)
def main(**sizes: int) -> None:
    # JIT as PostgreSQL ships it: a plan that looks costly pays for its compilation.
    with Postgres(settings={"jit": "on", "wal_level": "minimal", "max_wal_senders": "0"}) as server:
        url = server.create_database("large")
        sagas = declare(url)
        sagas.migrate()
        click.echo(f"Filling: {', '.join(f'{n:,} {what}' for what, n in sizes.items())} runs.")
        plan = sagas._catalog.sagas["rare"].plan.stored
        insert(url, plan, **sizes)
        sagas._engine.database = sagas._engine.store.database = database = TimedDatabase(url)
        unindexed, _ = searching.timed(database, {"search": "absent"})
        click.echo(f"A search before any id is indexed: {unindexed:,.0f} ms.")
        began = perf_counter()
        index(url)
        click.echo(f"Indexing them all: {perf_counter() - began:.0f} s.")
        for what, size in searching.bytes_per_run(database).items():
            click.echo(f"Storage for {what}: {size:.0f} bytes a run.")
        click.echo(f"PostgreSQL {database.scalar('SHOW server_version')}, {REPEATS} times each.")
        click.echo(f"{'':44}{'median ms':>10}{'worst ms':>10}{'found':>8}")
        over = time_searches(database) + time_cases(database, sagas)
        click.echo(f"{'A start, with no wait for the disk':44}{'median µs':>10}{'WAL bytes':>10}")
        for name, (microseconds, wal) in searching.start_costs(database, plan).items():
            click.echo(f"{name:44}{microseconds:10.0f}{wal:10.0f}")
    if over:
        raise click.ClickException(f"Over the budget: {'; '.join(over)}.")


if __name__ == "__main__":
    main()
