"""Each system on a fresh database and an empty broker, behind one interface."""

import json
import os
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import psycopg
import redis
from celery import Celery

import sagaflow
from benchmarks import usage
from benchmarks.setups import FOUR_CHILDREN, Setup
from sagaflow.testing.processes import Process, Scratch, wait_until
from sagaflow.testing.servers import Postgres, Redis

ROOT = Path(__file__).parents[1]
PATIENCE = 3600
_SETTINGS = ("SAGAFLOW_", "CELERY_", "RESTATE_", "GRANIAN_")


@dataclass(frozen=True)
class Servers:
    postgres: Postgres
    redis: Redis


class System(ABC):
    name: str
    app: str
    store = "PostgreSQL"

    def __init__(
        self, servers: Servers, setup: Setup = FOUR_CHILDREN, step_seconds: float = 0
    ) -> None:
        self.setup = setup
        self._servers = servers
        self._cleanup = ExitStack()
        self._logs = self._cleanup.enter_context(Scratch()).path
        database = f"bench_{uuid4().hex}"
        self.url = servers.postgres.create_database(database)
        self._cleanup.callback(_drop, servers.postgres, database)
        self._connection = self._cleanup.enter_context(psycopg.connect(self.url, autocommit=True))
        self.broker = self._cleanup.enter_context(redis.Redis.from_url(servers.redis.url()))
        self.broker.flushall()
        self._counted_to = 0.0
        self.workers: list[Process] = []
        self.env = {
            **{k: v for k, v in os.environ.items() if not k.startswith(_SETTINGS)},
            **setup.env,
            "BENCH_DATABASE_URL": self.url,
            "BENCH_BROKER_URL": servers.redis.url(),
            "BENCH_STEP_SECONDS": str(step_seconds),
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @abstractmethod
    def start_workers(self) -> None: ...

    @abstractmethod
    def busy(self) -> bool: ...

    @abstractmethod
    def spans(self, saga: str) -> list[tuple[float, float]]:
        """When each saga was created and when it ended, for those whose stored outcome is right."""

    def enqueue(self, count: int, saga: str = "steps_4", pause: float = 0) -> None:
        self.run(self.app, saga, str(count), str(pause))

    def start_each(self, count: int, pause: float = 0) -> None:
        """As `enqueue`, but from a client that is already running."""
        self._order("start", self.setup.saga, count, pause)

    def hold(self, count: int) -> None:
        """Stores a backlog that the workers cannot see until `release`."""
        self._order("hold", self.setup.saga, count)

    def release(self) -> float:
        """Makes the whole backlog due, and returns the moment from which it was."""
        moment = time.time()
        self._order("release")
        return moment

    def finish(self, count: int, saga: str = "steps_4") -> list[tuple[float, float]]:
        """Those that were started since the last call."""
        self.wait_idle()
        spans = [span for span in self.spans(saga) if span[0] > self._counted_to]
        self._counted_to = max((created for created, _ in spans), default=self._counted_to)
        if len(spans) != count:
            raise RuntimeError(f"{self.name}: {len(spans)} of {count} sagas ended as they should")
        return spans

    def cpu_seconds(self) -> dict[str, float]:
        """So far. The rest is everything else on the machine, such as Redis and the client."""
        if not usage.AVAILABLE:
            return {}
        workers = usage.cpu_seconds(worker.pid for worker in self.workers)
        store = usage.cpu_seconds([self._store_pid()])
        rest = usage.machine_cpu_seconds() - workers - store
        return {"workers": workers, self.store: store, "the rest": rest}

    def wait_idle(self) -> None:
        began = time.monotonic()
        while self.busy():
            if time.monotonic() - began > PATIENCE or not all(w.alive for w in self.workers):
                raise RuntimeError(f"{self.name} stalled:\n{self.workers[0].output()[-2000:]}")
            time.sleep(0.5)  # Seldom, so that looking costs the system nothing.

    def run(self, module: str, *arguments: str) -> str:
        command = [sys.executable, "-m", module, *arguments]
        return subprocess.check_output(command, env=self.env, cwd=ROOT, text=True)

    def spawn(self, *arguments: str) -> Process:
        log = self._logs / f"{uuid4().hex}.log"
        process = Process([sys.executable, "-m", *arguments], env=self.env, cwd=ROOT, log=log)
        return self._cleanup.enter_context(process)

    def stop_workers(self) -> None:
        while self.workers:
            self.workers.pop().stop()

    def query(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        cursor = self._connection.execute(sql, parameters or None)
        return cursor.fetchall() if cursor.description else []

    def _store_pid(self) -> int:
        return int(
            (self._servers.postgres.directory / "data/postmaster.pid").read_text().split()[0]
        )

    @cached_property
    def _client(self) -> subprocess.Popen[str]:
        command, pipe = [sys.executable, "-m", self.app], subprocess.PIPE
        client = subprocess.Popen(
            command, env=self.env, cwd=ROOT, stdin=pipe, stdout=pipe, text=True
        )
        self._cleanup.enter_context(client)
        self._cleanup.callback(client.kill)
        return client

    def _order(self, *words: object) -> None:
        print(*words, file=self._client.stdin, flush=True)
        if self._client.stdout.readline() != "done\n":
            raise RuntimeError(f"{self.name}'s client failed to {words[0]}")

    def _await_workers(self) -> None:
        wait_until(lambda: all("ready." in w.output() for w in self.workers), 120, "the workers")


class _OnCelery(System):
    def start_workers(self) -> None:
        count, options = self.setup.workers, self.setup.options.split()
        if self.setup.flower:
            options.append("--task-events")  # From the first task on, not once Flower has asked.
        for number in range(count):
            command = ["celery", "-A", self.app, "worker", f"--hostname=bench{number}@localhost"]
            self.workers.append(self.spawn(*command, "--without-mingle", *options))
        with Celery(broker=self.env["BENCH_BROKER_URL"], set_as_current=False) as celery:
            wait_until(
                lambda: len(celery.control.ping(limit=count)) == count,
                120,
                "the workers",
            )


class Sagaflow(_OnCelery):
    name = "sagaflow"
    app = "benchmarks.apps.on_sagaflow"

    def __init__(
        self, servers: Servers, setup: Setup = FOUR_CHILDREN, step_seconds: float = 0
    ) -> None:
        super().__init__(servers, setup, step_seconds)
        sagas = sagaflow.Sagaflow(Celery(set_as_current=False), self.url)
        sagas.migrate()
        sagas.close()

    def busy(self) -> bool:
        return bool(
            self.query(
                """SELECT 1 FROM sagaflow.wake WHERE sent_at IS NOT NULL
                UNION ALL SELECT 1 FROM sagaflow.wake WHERE sent_at IS NULL AND due_at < now()
                UNION ALL SELECT 1 FROM sagaflow.attempt WHERE outcome IS NULL LIMIT 1"""
            )
        )

    def spans(self, saga: str) -> list[tuple[float, float]]:
        # The others are named for how many steps or items they apply: steps_40, items_100_by_4.
        state, applied = (saga, "4") if saga == "compensated" else ("completed", saga.split("_")[1])
        return self.query(
            """SELECT date_part('epoch', created_at), date_part('epoch', updated_at)
            FROM sagaflow.run r WHERE state = %s AND saga = %s AND %s = (
                SELECT count(*) FROM sagaflow.attempt
                WHERE run_id = r.id AND side = 'step' AND outcome = 'applied'
                AND result IN (r.input, 'true')
            )""",
            *(state, saga, int(applied)),
        )


class Chain(_OnCelery):
    name = "Celery chain"
    app = "benchmarks.apps.on_celery"
    _expected = 0

    def finish(self, count: int, saga: str = "steps_4") -> list[tuple[float, float]]:
        spans = super().finish(count, saga)
        self.broker.delete("finished")
        return spans

    def start_each(self, count: int, pause: float = 0) -> None:
        self._expected = count
        super().start_each(count, pause)

    def hold(self, count: int) -> None:
        self._expected = count
        super().hold(count)

    def busy(self) -> bool:
        return self.broker.llen("finished") < self._expected

    def spans(self, saga: str) -> list[tuple[float, float]]:
        rows = map(json.loads, self.broker.lrange("finished", 0, -1))
        return list({number: (created, ended) for number, created, ended in rows}.values())


class Dbos(System):
    name = "DBOS"
    app = "benchmarks.apps.on_dbos"

    def start_workers(self) -> None:
        for _ in range(self.setup.workers):  # In turn, since the first creates the schema.
            self.workers.append(self.spawn(self.app, "work", self.setup.options))
            self._await_workers()

    def busy(self) -> bool:
        unfinished = "SELECT 1 FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING')"
        return bool(self.query(f"{unfinished} LIMIT 1"))

    def spans(self, saga: str) -> list[tuple[float, float]]:
        return self.query(
            """SELECT created_at / 1000.0::float8, completed_at / 1000.0::float8
            FROM dbos.workflow_status w WHERE status = 'SUCCESS' AND 4 = (
                SELECT count(*) FROM dbos.operation_outputs
                WHERE workflow_uuid = w.workflow_uuid AND error IS NULL
            )"""
        )


def _drop(postgres: Postgres, database: str) -> None:
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute(f"DROP DATABASE {database} WITH (FORCE)")
