"""The servers, the provider and the workers. All of them die with this process."""

import base64
import os
import re
import secrets
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from sagaflow.testing.processes import Process, Scratch, wait_until
from tests.chaos.client import post
from tests.chaos.contracts import LEASE
from tests.chaos.limits import AUDIT
from tests.support.database import migrate, query
from tests.support.environment import without_settings
from tests.support.proxy import PostgresProxy
from tests.support.servers import Postgres, Redis
from tests.support.worker import ROOT, Worker

QUEUES = ("celery", "bank")
# Each kind's pool, its concurrency and its variables.
KINDS = {
    "prefork": ("prefork", 4, {}),
    "threads": ("threads", 6, {}),
    "async": ("prefork", 2, {"SAGAFLOW_ASYNC_CONCURRENCY": "100"}),
}
JOURNAL = "CREATE TABLE journal (run_id text, slot text, at float8, receipt text, undoes text)"


class Post:
    """A place that is kept filled with a worker, as a process manager would."""

    def __init__(self, name, pool, concurrency, env, logs):
        self.name = name
        self.pool = pool
        self.shares_commits = pool == "threads" or "SAGAFLOW_ASYNC_CONCURRENCY" in env
        self.log = logs / f"{name}.log"
        self.busy = threading.Lock()  # Held by whoever stops or replaces the whole worker.
        self._options = {"pool": pool, "concurrency": concurrency, "env": env, "log": self.log}
        self.log.write_text("")
        self.start()

    def start(self):
        arguments = ["--loglevel=WARNING", "--without-gossip"]
        self.worker = Worker(
            "tests.chaos.app", self.name, queues=QUEUES, arguments=arguments, **self._options
        )

    def stop(self):
        self.worker.stop()

    @property
    def at_work(self):
        """Before its first message there is nothing to lose, and Celery exits if a child dies."""
        return Path(self._options["env"]["CHAOS_TRAPS"], f"at-work-{self.worker.pid}").exists()

    def children(self):
        """Those of its pool."""
        pid, found = self.worker.pid, set()
        for listing in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, parent = listing.read_text().rpartition(")")[2].split()[:2]
                if int(parent) == pid and state != "Z":
                    found.add(int(listing.parent.name))
        return sorted(found - set(self.worker.sweepers()))


class Cluster:
    def __init__(self, seed, logs, sabotage=None, workers=None):
        """`workers` is the kind of all three. By default there is one of each."""
        self._seed, self._logs, self._sabotage = seed, logs, sabotage
        self._kinds = [workers] * 3 if workers else list(KINDS)

    def __enter__(self):
        with ExitStack() as stack:
            self._start(stack)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._cleanup.close()

    def query(self, statement, *parameters):
        """Past the proxy, so that the harness's own statements are not cut."""
        return query(self._database_url, statement, *parameters)

    def ask_provider(self, path, request=None):
        return post(self._provider_port, path, request, timeout=60)[1]

    def _start(self, stack):
        # The log reaches the kernel before a commit returns, and no fault here takes the kernel.
        self.postgres = stack.enter_context(Postgres(settings={"synchronous_commit": "on"}))
        self.redis = stack.enter_context(Redis())
        self.proxy = stack.enter_context(PostgresProxy(self.postgres))
        self.traps = stack.enter_context(Scratch()).path
        self._database_url = migrate(self.postgres.create_database("chaos"))
        self.query(JOURNAL)
        self.query(AUDIT)
        secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        self._provider_port = self._start_provider(stack, secret)
        self.env = {
            **without_settings(),
            "no_proxy": "127.0.0.1",
            "SAGAFLOW_DATABASE_URL": self.proxy.url(self._database_url),
            "SAGAFLOW_LEASE": str(LEASE),
            "SAGAFLOW_ALERT_WEBHOOK_URL": f"http://127.0.0.1:{self._provider_port}/alert",
            "SAGAFLOW_ALERT_WEBHOOK_SECRET": secret,
            "SAGAFLOW_ALERT_TIMEOUT": "2",
            "CHAOS_BROKER_URL": self.redis.url(),
            "CHAOS_PROVIDER_PORT": str(self._provider_port),
            "CHAOS_TRAPS": str(self.traps),
        }
        env = self.env | {"CHAOS_SABOTAGE": self._sabotage or ""}
        self.posts = []
        for number, kind in enumerate(self._kinds):
            pool, concurrency, more = KINDS[kind]
            more = more if number else more | _wrong_clock(self._seed)
            self.posts.append(Post(f"{kind}-{number}", pool, concurrency, env | more, self._logs))
            stack.callback(self.posts[-1].stop)

    def _start_provider(self, stack, secret):
        log = self._logs / "provider.log"
        log.write_text("")
        argv = [sys.executable, "-m", "tests.chaos.provider", str(self._seed)]
        env = os.environ | {"CHAOS_WEBHOOK_SECRET": secret}
        provider = stack.enter_context(Process(argv, env=env, cwd=ROOT, log=log))
        found = wait_until(lambda: re.search(r"port (\d+)\.", provider.output()), 60, "a provider")
        return int(found[1])


def _wrong_clock(seed):
    """For the worker, its pool and its sweeper: ahead with an odd seed, behind with an even one."""
    return {
        "PYTHONPATH": str(Path(__file__).with_name("wrong_clock")),
        "CHAOS_CLOCK_ERROR": str(3 * 3600 * (1 if seed % 2 else -1)),
        "TZ": "WRONG-13:45",
    }
