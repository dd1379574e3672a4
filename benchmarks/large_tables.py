"""What operators' queries and the sweeper cost with a million finished runs.

Each figure is the time spent in the database's statements, as the client sees it over a local
socket. Exits 1 if a median is over the budget.
"""

import statistics
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import click
import psycopg
from celery import Celery

from sagaflow import Sagaflow
from sagaflow.app.operator import Operator
from sagaflow.core.log.contract import Contract
from sagaflow.core.log.states import RunState
from sagaflow.runtime.sweeper.periodic import BATCH
from sagaflow.store import (
    counts,
    deliveries,
    finding,
    health,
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
    script = Path(__file__).with_name("large_tables_fill.sql").read_text()
    terms = Contract(timeout=30, settle=60, attempts=10).stored
    with psycopg.connect(url, autocommit=True, cursor_factory=psycopg.ClientCursor) as connection:
        connection.execute("SET jit = off")
        connection.execute(script, {**sizes, "plan": plan, "terms": terms})
        while connection.execute("SELECT sagaflow.tally(20000)").fetchone() != (0,):
            pass
        connection.execute("VACUUM ANALYZE")


def sweep(database: Database) -> None:
    """Every duty once, though most come round far less often than a pass."""
    leases.expire(database, BATCH)
    wakes.release_lost(database, BATCH)
    wakes.take_probes(database)
    wakes.take_due(database, BATCH)
    health.beat(database)
    counts.tally(database, BATCH)
    stalls.find(database, 2700, BATCH)
    mailbox = deliveries.Mailbox(database, "webhook", 10)
    mailbox.attend()
    mailbox.take()
    pruning.prune_batch(database, 400 * DAY.total_seconds(), BATCH)


def overview(database: Database) -> None:
    counts.counts_by_saga_and_state(database)
    queries.dead_letter_groups(database)
    queries.open_dead_letters(database, limit=10)


def cases(database: Database, sagas: Sagaflow) -> dict[str, Callable[[], object]]:
    listing = partial(finding.list_runs, database)
    finding = partial(listing, prefix="order-")
    collector = sagas.collector()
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
        "show": partial(runs.load, database, middle),
        "dlq list (all)": partial(queries.open_dead_letters, database),
        "console: overview": partial(overview, database),
        "console: search": finding,
        "console: search, common saga": partial(finding, saga="saga_3"),
        "console: search, rare saga": partial(finding, saga="rare"),
        "console: search, rare state": partial(finding, state=RunState.CLOSED),
        "console: search, parked": partial(finding, state=RunState.PARKED),
        "console: dead letters": partial(
            queries.open_dead_letters, database, saga="rare", limit=50
        ),
        "metrics": collector.collect,
        "check": partial(
            Operator(sagas).check, ("schema", "sweeper", "backlog", "steps", "alerts"), DAY
        ),
        "a sweep": partial(sweep, database),
        f"prune, a batch of {BATCH}": partial(pruning.prune_batch, database, 86400, BATCH),
    }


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
        fill(url, sagas._catalog.sagas["rare"].plan.stored, **sizes)
        sagas._engine.database = sagas._engine.store.database = database = TimedDatabase(url)
        click.echo(f"PostgreSQL {database.scalar('SHOW server_version')}, {REPEATS} times each.")
        click.echo(f"{'':32}{'median ms':>10}{'worst ms':>10}")
        over = False
        for name, case in cases(database, sagas).items():
            times = []
            for _ in range(REPEATS):
                database.spent = 0
                case()
                times.append(database.spent * 1000)
            median = statistics.median(times)
            over |= median > BUDGET_MS
            click.echo(f"{name:32}{median:10.1f}{max(times):10.1f}")
    if over:
        raise click.ClickException(f"A median is over {BUDGET_MS} ms.")


if __name__ == "__main__":
    main()
