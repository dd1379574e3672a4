"""Alerts that a process lacks an encryption key, for any sweeper to deliver.

Not straight to the sinks: a process that was deployed without its key may lack their secrets too.
"""

import logging
import socket
import time
from contextlib import suppress
from uuid import NAMESPACE_URL, uuid5

from sagaflow.core.changes.draft import alert_data
from sagaflow.core.errors import MissingKey, SagaflowError
from sagaflow.core.text.printing import printable
from sagaflow.store import stalls
from sagaflow.store.db.database import Database

logger = logging.getLogger("sagaflow")


def alert_missing_key(database: Database, error: MissingKey, what: str) -> None:
    """One alert an hour for each cause, however many runs and processes meet it.

    `what` is the consequence, in our own words.
    """
    detail = printable(f"on {socket.gethostname()}, {what}. {error}")
    data = alert_data("", "", None, "missing", detail) | {"commands": ["sagaflow check steps"]}
    uid = uuid5(NAMESPACE_URL, f"{database.place} {error} {time.time() // 3600}")
    with suppress(SagaflowError):  # It will be met again.
        if stalls.alert_missing_key(database, uid, data):
            logger.error("key.missing: %s", detail)
