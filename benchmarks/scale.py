"""How sagaflow alone holds up as runs, backlogs and tables grow. Each yields (label, figure)."""

import subprocess
from collections.abc import Callable, Iterator
from time import monotonic, sleep

from benchmarks import measures
from benchmarks.compare import BACKLOG, drained
from benchmarks.large_tables import fill
from benchmarks.systems import Sagaflow, Servers
from sagaflow.core.plan import Plan

Figures = Iterator[tuple[str, float]]
IN_BULK = "benchmarks.apps.in_bulk"


def cost(servers: Servers) -> Figures:
    """Everything that the servers counted while 1,000 sagas were started and drained."""
    with Sagaflow(servers) as system:
        before = _counters(system)
        drained(system, 1000)
        system.stop_workers()
        for name, value in _counters(system).items():
            yield f"{name} a saga", (value - before[name]) / 1000
        yield "bytes stored a saga", _size(system) / 1000


def compensation(servers: Servers) -> Figures:
    rates = {}
    for saga, actions in (("steps_4", 4), ("compensated", 9)):
        with Sagaflow(servers) as system:
            rates[saga] = actions * drained(system, 2000, saga)
    yield "actions/s, forward", rates["steps_4"]
    yield "actions/s, every saga compensated", rates["compensated"]


def bulk(servers: Servers) -> Figures:
    with Sagaflow(servers) as system:
        yield "runs/s stored by start_many", 10_000 / float(system.run(IN_BULK, "steps_4", "10000"))
        system.start_workers()
        yield "sagas/s drained after start_many", measures.drain_rate(system.finish(10_000))


def backlog(servers: Servers) -> Figures:
    for count in (5000, 50_000):
        with Sagaflow(servers) as system:
            before = _counters(system)["messages"]
            yield f"sagas/s, backlog of {count:,}", drained(system, count)
            extra = _counters(system)["messages"] - before - count
            yield f"% extra messages, backlog of {count:,}", 100 * extra / count


def long_runs(servers: Servers) -> Figures:
    sagas = {"steps_40": 30, "steps_400": 5, "items_100_by_1": 10, "items_1000_by_1": 3}
    sagas |= {"items_10000_by_1": 1, "items_100_by_4": 10, "items_1000_by_4": 3}
    with Sagaflow(servers) as system:
        system.start_workers()
        for saga, count in sagas.items():
            actions = int(saga.split("_")[1])
            system.enqueue(count, saga, pause=actions * 0.004)  # So that each runs alone.
            spans = system.finish(count, saga)
            yield f"ms an action, {saga}", measures.median_milliseconds(spans) / actions


def full_tables(servers: Servers) -> Figures:
    with Sagaflow(servers) as system:
        yield "sagas/s, empty tables", drained(system, 2 * BACKLOG)
    with Sagaflow(servers) as system:
        plan = Plan(("step_1", "step_2", "step_3", "step_4")).stored
        fill(system.url, plan, finished=1_000_000, running=0, parked=0)
        system.start_workers()
        for saga in ("sleeping", "waiting"):
            system.run(IN_BULK, saga, "50000")
        system.wait_idle()
        yield "runs waiting", system.query("SELECT count(*) FROM sagaflow.wake")[0][0]
        yield "messages held for them", system.broker.llen("celery")
        system.stop_workers()
        system.query("CHECKPOINT")
        yield "sagas/s, a million finished and those waiting", drained(system, 2 * BACKLOG)


def soak(servers: Servers, total: int = 200_000) -> Figures:
    """In ten rounds on the same worker."""
    batch = total // 10
    with Sagaflow(servers) as system:
        system.start_workers()
        for done in range(batch, total + 1, batch):
            began = monotonic()
            system.enqueue(batch)
            system.wait_idle()
            if done in (batch, total // 2, total):
                yield f"sagas/s up to {done:,}", batch / (monotonic() - began)
                yield f"MiB of worker memory at {done:,}", _memory(system.workers[0].pid)
                yield f"bytes stored a saga at {done:,}", _size(system) / done
                yield f"KiB of queue tables and indexes at {done:,}", _churn(system) / 1024
        system.finish(total)


CASES: dict[str, Callable[[Servers], Figures]] = {
    "cost": cost,
    "compensation": compensation,
    "bulk": bulk,
    "long-runs": long_runs,
    "backlog": backlog,
    "full-tables": full_tables,
    "soak": soak,
}


def _counters(system: Sagaflow) -> dict[str, float]:
    sleep(1.1)  # PostgreSQL publishes its statistics once a second.
    [(writes, transactions, wal)] = system.query(
        """SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint, xact_commit,
        (pg_current_wal_lsn() - '0/0')::bigint
        FROM pg_stat_database WHERE datname = current_database()"""
    )
    pushes = system.broker.info("commandstats").get("cmdstat_lpush", {"calls": 0})
    return {
        "commits": writes,
        "transactions, read-only ones included,": transactions,
        "bytes of WAL": wal,
        "messages": pushes["calls"],
    }


def _size(system: Sagaflow) -> int:
    tables = "pg_class WHERE relnamespace = 'sagaflow'::regnamespace AND relkind = 'r'"
    return int(system.query(f"SELECT sum(pg_total_relation_size(oid)) FROM {tables}")[0][0])


def _churn(system: Sagaflow) -> int:
    """The parts whose rows come and go, where bloat would show."""
    parts = "'{sagaflow.wake,sagaflow.untallied,sagaflow.attempt_running}'::regclass[]"
    return int(system.query(f"SELECT sum(pg_total_relation_size(p)) FROM unnest({parts}) p")[0][0])


def _memory(worker: int) -> float:
    """Of the worker, its pool and its sweeper."""
    listing = subprocess.check_output(["ps", "-e", "-o", "pgid=,rss="], text=True)
    rows = (map(int, line.split()) for line in listing.splitlines())
    return sum(size for group, size in rows if group == worker) / 1024
