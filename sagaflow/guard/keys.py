"""Finds the keys that the guard encrypts with, since it has no settings of its own."""

import os
from functools import lru_cache

from sagaflow.core.text import database_url as urls
from sagaflow.core.values.encryption import Keys
from sagaflow.runtime.engine.engine import configured
from sagaflow.settings import Settings, load_settings


def find_keys(given: object = None, database: str | None = None) -> Keys:
    """Those in a framework's settings, or a Sagaflow's on this database, or the environment's."""
    if database and not given:
        own = (engines.settings for engines in list(configured))
        same = [each for each in own if each.encryption_keys and _database_of(each) == database]
        if same:
            return same[0].cipher_keys
    given = given or os.environ.get("SAGAFLOW_ENCRYPTION_KEYS")
    return _read(tuple(given) if isinstance(given, list) else given)


@lru_cache(maxsize=16)
def _read(given: object) -> Keys:
    return load_settings(database_url="postgresql://", encryption_keys=given).cipher_keys


def _database_of(settings: Settings) -> str | None:
    return urls.read(settings.database_url.get_secret_value()).get("dbname")
