"""A proxy in front of PostgreSQL that can lose the reply to a commit."""

import socket
import threading
from contextlib import suppress

from sagaflow.testing.processes import Scratch

SOCKET = ".s.PGSQL.5432"
# The message with which PostgreSQL says that no transaction is open.
READY_AND_IDLE = b"Z\x00\x00\x00\x05I"


class PostgresProxy:
    """Listens on a private socket, like the server: that lets anyone in without a password."""

    def __init__(self, postgres):
        self.replies_lost = 0
        self._postgres = postgres
        self._marker = None
        self._lock = threading.Lock()
        self._scratch = Scratch()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self._scratch.path / SOCKET))
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        _hang_up(self._listener)
        self._scratch.close()

    def url(self, database_url):
        """The same database, reached through the proxy."""
        return database_url.replace(str(self._postgres.directory), str(self._scratch.path))

    def lose_commit_reply(self, marker):
        """Let the next transaction that sends these bytes end, then hang up instead of replying."""
        self._marker = marker

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.socket(socket.AF_UNIX)
                if server.connect_ex(str(self._postgres.directory / SOCKET)):  # It is down.
                    server.close()
                    _hang_up(client)
                    continue
                ends = (client, server, threading.Event())
                for forward in (self._forward_requests, self._forward_replies):
                    threading.Thread(target=forward, args=ends, daemon=True).start()

    def _forward_requests(self, client, server, doomed):
        with suppress(OSError):
            while data := client.recv(65536):
                with self._lock:
                    if self._marker and self._marker in data:
                        self._marker = None
                        doomed.set()
                server.sendall(data)
        _hang_up(server)

    def _forward_replies(self, client, server, doomed):
        with suppress(OSError):
            while data := server.recv(65536):
                if doomed.is_set() and data.endswith(READY_AND_IDLE):
                    self.replies_lost += 1
                    break
                client.sendall(data)
        _hang_up(client)


def _hang_up(connection):
    # close() alone would leave another thread blocked on the socket.
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
