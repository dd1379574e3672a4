"""Each system on a fresh database and an empty broker, behind one interface."""

import json
import os
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import psycopg
import redis
from celery import Celery

import sagaflow
from benchmarks import measures
from sagaflow.testing.processes import Process, Scratch, wait_until
from sagaflow.testing.servers import Postgres, Redis

ROOT = Path(__file__).parents[1]
PATIENCE = 3600


@dataclass(frozen=True)
class Servers:
    postgres: Postgres
    redis: Redis


class System(ABC):
    name: str
    app: str

    def __init__(self, servers: Servers, step_seconds: float = 0) -> None:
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
            **{k: v for k, v in os.environ.items() if not k.startswith(("SAGAFLOW_", "CELERY_"))},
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

    def finish(self, count: int, saga: str = "steps_4") -> list[tuple[float, float]]:
        """Those that were started since the last call."""
        self.wait_idle()
        spans = [span for span in self.spans(saga) if span[0] > self._counted_to]
        self._counted_to = time.time()
        if len(spans) != count:
            raise RuntimeError(f"{self.name}: {len(spans)} of {count} sagas ended as they should")
        return spans

    def drain_rate(self, spans: measures.Spans) -> float:
        return measures.drain_rate(spans)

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

    def _await_workers(self) -> None:
        wait_until(lambda: all("ready." in w.output() for w in self.workers), 120, "the workers")


class _OnCelery(System):
    def __init__(self, servers: Servers, step_seconds: float = 0) -> None:
        super().__init__(servers, step_seconds)
        self.worker_count = 2 if step_seconds else 1
        self.pool = ["--pool=threads", "--concurrency=64"] if step_seconds else ["--concurrency=4"]

    def start_workers(self) -> None:
        for number in range(self.worker_count):
            command = ["celery", "-A", self.app, "worker", f"--hostname=bench{number}@localhost"]
            self.workers.append(self.spawn(*command, "--without-mingle", *self.pool))
        with Celery(broker=self.env["BENCH_BROKER_URL"], set_as_current=False) as celery:
            wait_until(
                lambda: len(celery.control.ping(limit=self.worker_count)) == self.worker_count,
                120,
                "the workers",
            )


class Sagaflow(_OnCelery):
    name = "sagaflow"
    app = "benchmarks.apps.on_sagaflow"

    def __init__(self, servers: Servers, step_seconds: float = 0) -> None:
        super().__init__(servers, step_seconds)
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

    def enqueue(self, count: int, saga: str = "steps_4", pause: float = 0) -> None:
        self._expected += count
        super().enqueue(count, saga, pause)

    def drain_rate(self, spans: measures.Spans) -> float:
        """From its first task, since every chain's last step comes after all the others."""
        return len(spans) / (max(ended for _, ended in spans) - float(self.broker.get("began")))

    def busy(self) -> bool:
        return self.broker.llen("finished") < self._expected

    def spans(self, saga: str) -> list[tuple[float, float]]:
        rows = map(json.loads, self.broker.lrange("finished", 0, -1))
        return list({number: (created, ended) for number, created, ended in rows}.values())


class Dbos(System):
    name = "DBOS"
    app = "benchmarks.apps.on_dbos"
    concurrency = 64

    def __init__(self, servers: Servers, step_seconds: float = 0) -> None:
        super().__init__(servers, step_seconds)
        self.start_workers(1)  # Which creates its schema.
        self.stop_workers()

    def start_workers(self, count: int = 2) -> None:
        self.workers += [self.spawn(self.app, "work", str(self.concurrency)) for _ in range(count)]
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
