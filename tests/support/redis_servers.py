"""Redis servers that replicate and Sentinels that watch them, all on loopback."""

from urllib.parse import quote

import redis

from sagaflow.testing.processes import wait_until
from tests.support.provider import PATIENCE
from tests.support.servers import Redis

MASTER_NAME = "shop"


def command(server, *arguments, db=1):
    with redis.Redis.from_url(server.url(db), decode_responses=True) as client:
        return client.execute_command(*arguments)


def configure(server, name, value):
    command(server, "CONFIG", "SET", name, value)


class Node(Redis):
    """All have one password, so that any can replicate any other."""

    def __init__(self, password="replicated"):
        super().__init__()
        self._password = password

    def follow(self, master):
        command(self, "REPLICAOF", "127.0.0.1", master.port)
        wait_until(
            lambda: command(self, "INFO")["master_link_status"] == "up", PATIENCE, "replication"
        )

    def _arguments(self):
        return ["redis.conf", "--masterauth", self._password, "--repl-diskless-sync-delay", "0"]

    def _prepare(self, scratch):
        lines = [
            "bind 127.0.0.1",
            f"port {self.port}",
            f'requirepass "{self._password}"',
            'save ""',
        ]
        scratch.write("redis.conf", "\n".join(lines) + "\n")

    def url(self, db=0):
        return f"redis://:{quote(self._password, safe='')}@127.0.0.1:{self.port}/{db}"


class Sentinel(Redis):
    def __init__(self, master, password=None):
        super().__init__()
        self._master, self._password = master, password

    def url(self, db=1):
        """As Celery takes it: the password and the database are the master's."""
        return f"sentinel://:{self._master._password}@127.0.0.1:{self.port}/{db}"

    def ask(self, *arguments):
        with redis.Redis("127.0.0.1", self.port, password=self._password, retry=None) as client:
            return client.execute_command(*arguments)

    def fail_over(self):
        def accepted():
            try:
                return self.ask("SENTINEL", "FAILOVER", MASTER_NAME)
            except redis.ResponseError:  # It has yet to hear from the replica.
                return False

        wait_until(accepted, PATIENCE, "a failover to begin")

    def _prepare(self, scratch):
        lines = [
            "bind 127.0.0.1",
            f"port {self.port}",
            f"sentinel monitor {MASTER_NAME} 127.0.0.1 {self._master.port} 1",
            f"sentinel auth-pass {MASTER_NAME} {self._master._password}",
            *([f"requirepass {self._password}"] if self._password else []),
        ]
        scratch.write("sentinel.conf", "\n".join(lines) + "\n")

    def _arguments(self):
        return ["sentinel.conf", "--sentinel"]

    def _answers(self):
        try:
            return self.ask("PING")
        except redis.RedisError:
            return False
