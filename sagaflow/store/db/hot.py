"""The few statements on every step's way, sent through libpq with as little work as possible."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import psycopg
from psycopg import errors, generators, pq
from psycopg.pq.abc import PGresult


class Hot(str):
    """SQL that gives one value, which any executor can run, and our own pool can run faster."""

    name: bytes
    numbered: bytes
    read: Callable[[str], Any]

    def __new__(cls, sql: str, read: Callable[[str], Any]) -> Self:
        """`read` makes of PostgreSQL's text what a driver would."""
        self = super().__new__(cls, sql)
        self.numbered = (sql % tuple(f"${n + 1}" for n in range(sql.count("%s")))).encode()
        self.name = self.numbered.removeprefix(b"SELECT ")[:60]
        self.read = read
        return self


class HotConnection:
    """A connection that runs `Hot` SQL without psycopg's cursors, which cost more than it does."""

    def __init__(self, connection: psycopg.Connection) -> None:
        self._connection = connection
        self._libpq = connection.pgconn
        self._prepared: set[Hot] = set()
        # A pooler makes up the process id that it announces, and would lose what we prepare.
        [(pid,)] = connection.execute("SELECT pg_backend_pid()")
        self._direct = pid == self._libpq.backend_pid

    def scalar(self, sql: Hot, parameters: Iterable[object]) -> Any:
        values = [
            None if each is None else (each if isinstance(each, str) else str(each)).encode()
            for each in parameters
        ]
        if b"\0" in b"".join(filter(None, values)):  # libpq would cut the text short there.
            raise psycopg.DataError("text cannot contain NUL")
        result = self._run_prepared(sql, values) if self._direct else None
        if result is None:
            self._libpq.send_query_params(sql.numbered, values)
            result = self._result()
        value = result.get_value(0, 0)
        return None if value is None else sql.read(value.decode())

    def _run_prepared(self, sql: Hot, values: list[bytes | None]) -> PGresult | None:
        try:
            if sql not in self._prepared:
                self._libpq.send_prepare(sql.name, sql.numbered)
                self._result()
                self._prepared.add(sql)
            self._libpq.send_query_prepared(sql.name, values)
            return self._result()
        except (errors.InvalidSqlStatementName, errors.DuplicatePreparedStatement):
            self._direct = False  # Someone else has a hand in this session after all.
            return None

    def _result(self) -> PGresult:
        results: list[PGresult] = self._connection.wait(generators.execute(self._libpq))
        for result in results:  # A commit that fails says so after the row.
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise errors.error_from_result(result)
        return results[0]
