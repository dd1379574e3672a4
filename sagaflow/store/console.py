"""The statements that only the web pages need."""

from datetime import timedelta

from sagaflow.store.db.database import Database

_SIGN_OUT = """
WITH expired AS (DELETE FROM sagaflow.signed_out WHERE until < sagaflow.now())
INSERT INTO sagaflow.signed_out VALUES (%s, sagaflow.now() + %s) ON CONFLICT DO NOTHING
"""


def sign_out(database: Database, session: str, remember_for: timedelta) -> None:
    database.rows(_SIGN_OUT, (session, remember_for))


def is_signed_out(database: Database, session: str) -> bool:
    return bool(database.scalar("SELECT 1 FROM sagaflow.signed_out WHERE session = %s", (session,)))
