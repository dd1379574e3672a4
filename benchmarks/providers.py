"""How limits, outages and backlogs are served, on one prefork worker with four children."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import accumulate
from signal import SIGKILL
from time import monotonic, sleep

from benchmarks.systems import Sagaflow, Servers
from sagaflow.testing.processes import wait_until

Figures = Iterator[tuple[str, float]]
APP = "benchmarks.apps.providers"


def limits(servers: Servers) -> Figures:
    for saga, runs, count in (("at_25", 500, 500), ("items_at_25", 1, 500), ("at_100", 1500, 1500)):
        with _system(servers) as system:
            system.enqueue(runs, saga)
            began = [at for at, _ in _calls(system, saga, count)]
            most = max(bisect_left(began, at + 1) - place for place, at in enumerate(began))
            yield f"most calls in any second, {saga}", most
            yield f"calls/s, {saga}", (count - 1) / (began[-1] - began[0])
    with _system(servers) as system:
        system.enqueue(200, "by_2")
        began, ended = map(sorted, zip(*_calls(system, "by_2", 200), strict=True))
        changes = sorted([*((at, 1) for at in began), *((at, -1) for at in ended)])
        yield "most calls at once, by_2", max(accumulate(change for _, change in changes))
        idle = sorted(1000 * (next - freed) for freed, next in zip(ended, began[2:], strict=False))
        yield "ms until a freed slot is used, median", idle[len(idle) // 2]
        yield "ms until a freed slot is used, at worst", idle[-1]


def fairness(servers: Servers) -> Figures:
    """The worst of five. The bulk's steps take 50 ms or 1 s."""
    for saga, count in (("quick", 1500), ("slow", 1500), ("quick", 100_000)):
        with _system(servers) as system:
            system.enqueue(count, saga)
            _calls(system, f"{saga}_0", 8)
            new, retry = zip(*((_wait(system), _retry(system)) for _ in range(5)), strict=True)
            yield f"seconds for another saga's run, behind {count:,} {saga}", max(new)
            yield f"seconds for a retry, behind {count:,} {saga}", max(retry)


def hanging(servers: Servers) -> Figures:
    """Calls time out after the default 30 s."""
    for saga in ("hangs", "hangs_in_3"):
        with _system(servers) as system:
            system.enqueue(500, saga)
            wait_until(lambda: _count(system, "attempt") >= 3, 60, "calls to hang")
            yield f"seconds for another saga's run, behind 500 of {saga}", _wait(system)
            system.workers.pop().signal(SIGKILL, group=True)


def held(servers: Servers, count: int = 100_000) -> Figures:
    def ten_seconds(label: str) -> Figures:
        sleep(12)  # Until PostgreSQL has published the statistics of what came before.
        before = _activity(system)
        sleep(10)
        for name, value in _activity(system).items():
            yield f"{name} a second, {label}", (value - before[name]) / 10

    with _system(servers) as system:
        yield from ten_seconds("idle")
        system.run("sagaflow.cli", "-A", f"{APP}:sagas", "pause", "healthy_provider")
        system.enqueue(count, "healthy")
        system.wait_idle()
        yield "runs held", _count(system, "hold")
        system.query("VACUUM ANALYZE")
        yield from ten_seconds("while they wait")
        system.run("sagaflow.cli", "-A", f"{APP}:sagas", "resume", "healthy_provider")
        began = monotonic()
        _calls(system, "healthy", count)
        yield "sagas/s after the resume", count / (monotonic() - began)


CASES: dict[str, Callable[[Servers], Figures]] = {
    "limits": limits,
    "fairness": fairness,
    "hanging": hanging,
    "held": held,
}


def _system(servers: Servers) -> Sagaflow:
    system = Sagaflow(servers)
    system.app = APP
    system.start_workers()
    return system


def _calls(system: Sagaflow, name: str, count: int) -> list[tuple[float, float]]:
    """When each began and ended, once there are that many."""
    while system.broker.llen(f"calls:{name}") < count:
        if not all(worker.alive for worker in system.workers):
            raise RuntimeError(system.workers[0].output()[-2000:])
        sleep(0.2)
    rows = (row.split() for row in system.broker.lrange(f"calls:{name}", 0, -1))
    return sorted((float(began), float(ended)) for began, ended in rows)


def _wait(system: Sagaflow) -> float:
    """From the start of a run until its call."""
    system.broker.delete("calls:healthy")
    system.enqueue(1, "healthy")
    [(called_at, _)] = _calls(system, "healthy", 1)
    newest = "SELECT date_part('epoch', max(created_at)) FROM sagaflow.run WHERE saga = 'healthy'"
    return called_at - float(system.query(newest)[0][0])


def _retry(system: Sagaflow) -> float:
    """From when it is due until its call."""
    system.broker.delete("calls:retried")
    system.enqueue(1, "retried")
    (_, failed_at), (called_at, _) = _calls(system, "retried", 2)
    return called_at - failed_at - 2


def _count(system: Sagaflow, table: str) -> int:
    return int(system.query(f"SELECT count(*) FROM sagaflow.{table}")[0][0])


def _activity(system: Sagaflow) -> dict[str, float]:
    [(transactions, rows, wal)] = system.query(
        """SELECT xact_commit, tup_returned, (pg_current_wal_lsn() - '0/0')::bigint
        FROM pg_stat_database WHERE datname = current_database()"""
    )
    pushes = system.broker.info("commandstats").get("cmdstat_lpush", {"calls": 0})["calls"]
    return {
        "transactions": transactions,
        "rows read": rows,
        "bytes of WAL": wal,
        "messages": pushes,
    }
