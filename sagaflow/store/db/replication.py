"""Notices a commit whose wait for a synchronous standby was cancelled: it only gives a warning."""

from typing import Any

import psycopg
from psycopg.errors import Diagnostic


class Replicated:
    """A block around a commit that raises in that case: a failover could still undo it."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection if isinstance(connection, psycopg.Connection) else None
        self._cancelled = False
        self._notices = getattr(connection, "notices", None)  # psycopg2 keeps only their text.

    def __enter__(self) -> None:
        if self._connection:
            self._connection.add_notice_handler(self._note)
        elif self._notices:
            self._notices.clear()

    def __exit__(self, failure: object, *_: object) -> None:
        if self._connection:
            self._connection.remove_notice_handler(self._note)
        elif self._notices:  # In any language: a commit has hardly anything else to say.
            self._cancelled = True
        if self._cancelled and not failure:
            raise psycopg.OperationalError("the commit's wait for a standby was cancelled")

    def _note(self, notice: Diagnostic) -> None:
        self._cancelled |= notice.source_function == "SyncRepWaitForLSN"
