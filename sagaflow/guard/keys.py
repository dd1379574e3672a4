"""Finds the keys that the guard encrypts with, since it has no settings of its own."""

import os
from functools import lru_cache

from pydantic import SecretStr

from sagaflow.core.text import database_url as urls
from sagaflow.core.values.encryption import Keys
from sagaflow.runtime.engine import open_action
from sagaflow.runtime.engine.engine import configured
from sagaflow.settings import Settings, load_settings


def find_keys(given: object, database: str | None) -> Keys:
    """Those in a framework's settings, or a Sagaflow's on this database, or the environment's."""
    own = [engines.settings for engines in configured]
    if (action := open_action.current()) and isinstance(action.owner, Settings):
        own, database = [action.owner], None
    for settings in () if given else own:
        if settings.encryption_keys and database in (None, _database_of(settings.database_url)):
            return settings.cipher_keys
    given = given or os.environ.get("SAGAFLOW_ENCRYPTION_KEYS")
    return _read(tuple(given) if isinstance(given, list) else given)


@lru_cache(maxsize=16)
def _read(given: object) -> Keys:
    return load_settings(database_url="postgresql://", encryption_keys=given).cipher_keys


@lru_cache(maxsize=16)  # Each guarded call asks.
def _database_of(url: SecretStr) -> str | None:
    return urls.read(url.get_secret_value()).get("dbname")
