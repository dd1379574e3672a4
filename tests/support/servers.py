"""The throwaway servers with what only our own tests need: ways to break them, and PgBouncer."""

import os
import signal
from typing import Literal

import redis

from sagaflow.testing import servers
from sagaflow.testing.binaries import Program
from sagaflow.testing.processes import Scratch
from sagaflow.testing.servers import _SOCKET_PORT, _START_SECONDS

_SHUTDOWN_SIGNALS = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}


class Server(servers._Server):
    @property
    def pid(self) -> int:
        if self._process is None:
            raise RuntimeError(f"{self._program.name} is not running")
        return self._process.pid


class Postgres(servers.Postgres, Server):
    def stop(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        """Stop and keep the data. "immediate" is a crash: the next start has to recover."""
        if self._process and self._process.alive:
            self._process.signal(_SHUTDOWN_SIGNALS[mode])
            self._process.wait(_START_SECONDS)
        self._halt()

    def restart(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        self.stop(mode)
        self.start()


class Redis(servers.Redis, Server):
    def stop(self) -> None:
        self._halt()

    def restart(self) -> None:
        """Come back empty, on the same port."""
        self.stop()
        self.start()

    def flush(self) -> None:
        with redis.Redis.from_url(self.url()) as client:
            client.flushall()

    def freeze(self) -> None:
        """Keep accepting connections but answer nothing, like a hung host."""
        os.kill(self.pid, signal.SIGSTOP)

    def thaw(self) -> None:
        os.kill(self.pid, signal.SIGCONT)


class PgBouncer(Server):
    """Pools every database of `postgres` in transaction mode. `settings` are PgBouncer's."""

    _program = Program("pgbouncer", "pgbouncer", "pgbouncer", ("usr/sbin",))
    url = servers.Postgres.url
    _answers = servers.Postgres._answers

    def __init__(self, postgres: Postgres, settings: dict[str, str] | None = None) -> None:
        super().__init__()
        self._settings = settings or {}
        self._postgres = postgres

    def _prepare(self, scratch: Scratch) -> None:
        lines = [
            "[databases]",
            f"* = host={self._postgres.directory} port={_SOCKET_PORT} user=postgres",
            "[pgbouncer]",
            f"unix_socket_dir = {scratch.path}",
            f"listen_port = {_SOCKET_PORT}",
            "auth_type = any",
            "pool_mode = transaction",
            "max_client_conn = 300",
            "server_login_retry = 1",
            # Successive transactions get different connections, which exposes session state.
            "server_round_robin = 1",
            *(f"{name} = {value}" for name, value in self._settings.items()),
        ]
        scratch.write("pgbouncer.ini", "\n".join(lines) + "\n")

    def _arguments(self) -> list[str]:
        return ["pgbouncer.ini"]
