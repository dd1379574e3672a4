"""Moves `sagaflow.now()`, from which the engine takes all its time, in one test database."""

from collections.abc import Iterator
from contextlib import contextmanager

from sagaflow.store.db.clock import database_time
from sagaflow.store.db.database import Database

# The real definition is kept in the database, so that a kept test database recovers from a
# test process that was killed.
_INSTALL = """
CREATE TABLE IF NOT EXISTS sagaflow.test_clock AS
SELECT interval '0' AS shift, pg_get_functiondef('sagaflow.now'::regproc) AS original;
UPDATE sagaflow.test_clock SET shift = '0';
CREATE OR REPLACE FUNCTION sagaflow.now() RETURNS timestamptz LANGUAGE plpgsql VOLATILE
AS 'BEGIN RETURN clock_timestamp() + (SELECT shift FROM sagaflow.test_clock); END'
"""
_REMOVE = """
DO 'BEGIN EXECUTE (SELECT original FROM sagaflow.test_clock); END';
DROP TABLE sagaflow.test_clock
"""
_MOVE = """
UPDATE sagaflow.test_clock SET shift = shift + greatest(
    make_interval(secs => %s - date_part('epoch', sagaflow.now())), '0'
)
RETURNING date_part('epoch', shift)
"""


class MovableClock:
    """It keeps ticking, as the engine's own estimates between round trips do."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.shift = 0.0

    @contextmanager
    def installed(self, *, remove: bool) -> Iterator[None]:
        """Removing it waits for every transaction that has read it."""
        self._database.rows(_INSTALL)
        try:
            yield
        finally:
            if remove:
                self._database.rows(_REMOVE)

    def now(self) -> float:
        return database_time(self._database)

    def move_to(self, moment: float) -> None:
        """Never backwards."""
        self.shift = self._database.scalar(_MOVE, (moment,))
