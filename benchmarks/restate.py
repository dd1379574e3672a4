"""Restate, an optional peer: its server from npm, and a Python service on granian."""

import json
import shutil
import subprocess
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from benchmarks import usage
from benchmarks.systems import ROOT, System
from sagaflow.testing.processes import Process, Scratch, wait_until
from sagaflow.testing.servers import reserved_port

VERSION = "1.8.1"
_HOME = ROOT / ".tools" / f"restate-{VERSION}"
_ENDED = """
SELECT created_at, completed_at FROM sys_invocation_status
WHERE completion_result = 'success' AND id IN (
    SELECT id FROM sys_journal WHERE entry_type = 'Notification: Run'
    GROUP BY id HAVING count(*) = 4
)
"""


class Unavailable(Exception):
    """Why Restate cannot be run here."""


def install() -> None:
    if _binary():
        return
    if not (npm := shutil.which("npm")):
        raise Unavailable("its server is installed with npm, which was not found")
    # The only script is a dependency's, which reports the install to a third party.
    options = ["--ignore-scripts", "--no-audit", "--no-fund", f"--prefix={_HOME}"]
    command = [npm, "install", *options, f"@restatedev/restate-server@{VERSION}"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"npm failed:\n{done.stderr.strip()[-500:]}")
    if not _binary():
        raise Unavailable("npm has no server for this platform")


class Restate(System):
    name = store = "Restate"
    app = "benchmarks.apps.on_restate"
    _worked = 0.0

    def start_workers(self) -> None:
        node, ingress, self._admin, service = (
            f"127.0.0.1:{self._cleanup.enter_context(reserved_port())}" for _ in range(4)
        )
        self.env["BENCH_RESTATE_INGRESS"] = ingress
        self._server = self._start_server(node, ingress)
        options = ["--interface=asgi", "--http=2", "--no-ws", f"--workers={self.setup.workers}"]
        address = ["--host=127.0.0.1", f"--port={service.rpartition(':')[2]}"]
        options += [*address, *self.setup.options.split()]
        self.workers.append(self.spawn("granian", *options, f"{self.app}:app"))

        def ready() -> bool:
            if not self._server.alive:
                raise RuntimeError(f"Restate did not start:\n{self._server.output()[-2000:]}")
            # Connections stay with the worker that accepted them, so all must be there first.
            if self.workers[0].output().count("Started worker") < self.setup.workers:
                return False
            with suppress(OSError):
                _post(self._admin, "/deployments", {"uri": f"http://{service}"})
                _post(ingress, f"/bench/{self.setup.saga}", 0)
                return True
            return False

        wait_until(ready, 120, "Restate")
        self.finish(1)

    def hold(self, count: int) -> None:
        super().hold(count)
        self._due = time.time()

    def release(self) -> float:
        """Its own timers do it, at the moment for which `hold` waited."""
        return self._due

    def busy(self) -> bool:
        # A query is a scan that would slow the server, so it waits until the service is quiet.
        before, self._worked = self._worked, usage.cpu_seconds([self.workers[0].pid])
        unfinished = "SELECT id FROM sys_invocation_status WHERE status <> 'completed' LIMIT 1"
        return self._worked - before > 0.1 or bool(self._select(unfinished))

    def spans(self, saga: str) -> list[tuple[float, float]]:
        rows = self._select(_ENDED)
        return [(_seconds(row["created_at"]), _seconds(row["completed_at"])) for row in rows]

    def _start_server(self, node: str, ingress: str) -> Process:
        data = self._cleanup.enter_context(Scratch())
        env = {
            **self.env,
            # It still asks GitHub for its latest release as it starts, and has no setting for that.
            "RESTATE_DISABLE_TELEMETRY": "true",
            "RESTATE_INGRESS__BIND_ADDRESS": ingress,
            "RESTATE_ADMIN__BIND_ADDRESS": self._admin,
        }
        command = [
            _binary(),
            f"--base-dir={data.path}",
            "--listen-mode=tcp",
            "--bind-ip=127.0.0.1",
            f"--bind-address={node}",
            "--advertised-host=127.0.0.1",
            f"--advertised-address=http://{node}",
            "--log-filter=warn",  # Its default logs every invocation.
        ]
        log = self._logs / "restate.log"
        server = Process(command, env=env, cwd=data.path, log=log, scratch=data)
        return self._cleanup.enter_context(server)

    def _store_pid(self) -> int:
        return self._server.pid

    def _select(self, sql: str) -> list[dict[str, Any]]:
        return _post(self._admin, "/query", {"query": sql})["rows"]


def _binary() -> Path | None:
    return next(_HOME.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"), None)


def _post(address: str, path: str, body: object) -> Any:
    headers = {"content-type": "application/json", "accept": "application/json"}
    with closing(HTTPConnection(address, timeout=120)) as connection:
        connection.request("POST", path, json.dumps(body), headers)
        response = connection.getresponse()
        text = response.read()
    if response.status >= 300:
        raise ConnectionError(f"Restate answered {path} with {response.status}: {text!r}")
    return json.loads(text)


def _seconds(stamp: str) -> float:
    moment = datetime.fromisoformat(stamp)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
