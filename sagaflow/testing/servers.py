"""Throwaway PostgreSQL, Redis and PgBouncer servers.

Each is a context manager. Other users cannot get in, and nothing is left when this process dies.
"""

import os
import pwd
import secrets
import signal
from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, Self
from urllib.parse import quote

import psycopg
import redis
from psycopg import sql

from sagaflow.testing import binaries
from sagaflow.testing.binaries import ServerUnavailable
from sagaflow.testing.ports import reserved_port
from sagaflow.testing.processes import Process, Scratch, wait_until

__all__ = ["PgBouncer", "Postgres", "Redis", "ServerUnavailable"]

_START_SECONDS = 60
_SOCKET_PORT = 5432  # Only names the socket file: no TCP port is opened.
_SHUTDOWN_SIGNALS = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}


class _Server(ABC):
    _program: binaries.Program
    _stop_signal = signal.SIGKILL

    def __init__(self) -> None:
        self._binary = binaries.find(self._program)
        self._scratch: Scratch | None = None
        self._process: Process | None = None
        self._ports = ExitStack()

    @abstractmethod
    def _prepare(self, scratch: Scratch) -> None:
        """Fill the server's directory, before its first start."""

    @abstractmethod
    def _arguments(self) -> list[str]: ...

    @abstractmethod
    def _answers(self) -> bool: ...

    @property
    def directory(self) -> Path:
        if self._scratch is None:
            raise RuntimeError(f"{self._program.name} has not been started")
        return self._scratch.path

    @property
    def pid(self) -> int:
        if self._process is None:
            raise RuntimeError(f"{self._program.name} is not running")
        return self._process.pid

    def start(self) -> None:
        """Start the server unless it is running, and wait until it answers."""
        if self._process and self._process.alive:
            return
        self._halt()
        if self._scratch is None:
            # PostgreSQL and PgBouncer refuse to run as root.
            self._scratch = Scratch(pwd.getpwnam("nobody") if os.geteuid() == 0 else None)
            self._prepare(self._scratch)
        process = self._process = self._spawn(self._binary.path, *self._arguments())
        name = self._program.name
        wait_until(lambda: not process.alive or self._answers(), _START_SECONDS, f"{name} to start")
        if not process.alive:
            raise ServerUnavailable(f"{name} did not start:\n{process.output()}")

    def close(self) -> None:
        """Stop the server and delete its data."""
        self._halt()
        if self._scratch:
            self._scratch.close()
            self._scratch = None
        self._ports.close()

    def _reserve_port(self) -> int:
        return self._ports.enter_context(reserved_port())

    def _spawn(self, path: Path, *arguments: str) -> Process:
        return Process(
            [path, *arguments],
            # A bare environment, so that the user's PGDATA, PGPORT or locale has no say.
            env={"PATH": os.defpath, "LC_ALL": "C", **self._binary.env},
            cwd=self.directory,
            log=self.directory / f"{path.name}.log",
            scratch=self._scratch,
            stop_signal=self._stop_signal,
        )

    def _halt(self) -> None:
        if self._process:
            self._process.stop()
            self._process = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _SocketServer(_Server):
    """Speaks PostgreSQL's protocol on a socket in its private directory, and nowhere else."""

    def url(self, database: str = "postgres") -> str:
        name = quote(database, safe="")
        return f"postgresql://postgres@/{name}?host={self.directory}&port={_SOCKET_PORT}"

    def _answers(self) -> bool:
        try:
            psycopg.connect(self.url(), connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True


class Postgres(_SocketServer):
    """`durable` makes commits wait for the disk, as in production. `settings` override ours."""

    _program = binaries.POSTGRES
    _stop_signal = signal.SIGQUIT  # SIGKILL would leak its shared memory.

    def __init__(self, durable: bool = False, settings: dict[str, str] | None = None) -> None:
        super().__init__()
        flush = "on" if durable else "off"
        self._settings = {
            "listen_addresses": "",
            "port": str(_SOCKET_PORT),
            "max_connections": "300",
            "fsync": flush,
            "synchronous_commit": flush,
            "jit": "off",
            **(settings or {}),
        }

    def create_database(self, name: str, template: str | None = None) -> str:
        """Create a database and return its URL."""
        statement = sql.SQL("CREATE DATABASE {} TEMPLATE {}").format(
            sql.Identifier(name), sql.Identifier(template or "template1")
        )
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)
        return self.url(name)

    def stop(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        """Stop and keep the data. "immediate" is a crash: the next start has to recover."""
        if self._process and self._process.alive:
            self._process.signal(_SHUTDOWN_SIGNALS[mode])
            self._process.wait(_START_SECONDS)
        self._halt()

    def restart(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        self.stop(mode)
        self.start()

    def _prepare(self, scratch: Scratch) -> None:
        initdb = self._binary.path.resolve().with_name("initdb")
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync"]
        with self._spawn(initdb, *options, "data") as process:
            if process.wait(_START_SECONDS) != 0:
                raise ServerUnavailable(f"initdb failed:\n{process.output()}")

    def _arguments(self) -> list[str]:
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        return ["-D", "data", "-k", str(self.directory), *settings]


class PgBouncer(_SocketServer):
    """Pools every database of `postgres` in transaction mode. `settings` are PgBouncer's."""

    _program = binaries.PGBOUNCER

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


class Redis(_Server):
    """Listens on loopback, with a password that is part of `url`. It persists nothing."""

    _program = binaries.REDIS

    def __init__(self) -> None:
        super().__init__()
        self.port = self._reserve_port()
        self._password = secrets.token_hex(16)

    def url(self, db: int = 0) -> str:
        return f"redis://:{self._password}@127.0.0.1:{self.port}/{db}"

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

    def _prepare(self, scratch: Scratch) -> None:
        # In a file, because anyone can read a command line.
        lines = ["bind 127.0.0.1", f"port {self.port}", f"requirepass {self._password}", 'save ""']
        scratch.write("redis.conf", "\n".join(lines) + "\n")

    def _arguments(self) -> list[str]:
        return ["redis.conf"]

    def _answers(self) -> bool:
        try:
            with redis.Redis.from_url(self.url(), socket_timeout=5) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False
