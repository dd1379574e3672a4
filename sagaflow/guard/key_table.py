"""Creates the schema and looks after its keys, given nothing but a database URL."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from datetime import timedelta

from sqlalchemy import URL

from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.times import MAX_DURATION
from sagaflow.runtime.engine.engine import suppliers
from sagaflow.settings import load_settings
from sagaflow.store import guard_keys, reencryption
from sagaflow.store.db import schema
from sagaflow.store.db.database import Database


def migrate(database_url: str | URL | None = None) -> bool:
    """Creates or upgrades the schema. Says whether it changed anything."""
    with _open(database_url) as database:
        return schema.migrate(database)


def prune(
    database_url: str | URL | None = None, *, older_than: timedelta, forget: bool = False
) -> int:
    """Deletes the outcomes of old keys, and returns how many. The keys stay taken.

    `forget=True` frees the keys too, except those of steps whose compensation has arrived.
    """
    if not isinstance(older_than, timedelta) or not 0 <= older_than.total_seconds() <= MAX_DURATION:
        raise InvalidValue(
            f"older_than must be a timedelta of up to 10 years, such as timedelta(days=90), "
            f"not {older_than!r}."
        )
    with _open(database_url) as database:
        return sum(guard_keys.prune(database, older_than.total_seconds(), forget=forget))


def reencrypt(database_url: str) -> Iterator[reencryption.Progress]:
    keys = load_settings(database_url=database_url).cipher_keys
    with _open(database_url) as database:
        yield from reencryption.reencrypt(database, keys)


def _open(url: str | URL | None) -> AbstractContextManager[Database]:
    if suppliers:  # A test must not prune the real keys.
        return nullcontext(suppliers[0].database)
    return closing(Database(load_settings(database_url=url).database_url.get_secret_value()))
