"""Turns every Sagaflow of this process away from its database and broker, and towards the kit.

On the classes, because the kit cannot know which Sagaflow the code under test will use.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from sagaflow.core.errors import ConfigurationError
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.engine.leases import Lease, LeaseKeeper
from sagaflow.runtime.events import subscriptions
from sagaflow.runtime.worker import tasks
from sagaflow.store.db.database import Database
from sagaflow.store.db.transactions import CallerTransaction
from sagaflow.testing.frameworks import require_reach
from sagaflow.testing.worker import Worker

_NAME = "SELECT current_database()"


@contextmanager
def redirected(database: Database, worker: Worker) -> Iterator[None]:
    name = database.scalar(_NAME)

    def adopt(engine: Engine, joined: CallerTransaction | None = None) -> None:
        """Every writer asks for the schema first."""
        if engine not in worker.engines:
            require_reach(engine, name)
            worker.engines.append(engine)
        if joined and (other := joined.scalar(_NAME)) != name:
            raise ConfigurationError(
                f"This transaction is on database {other!r}, where a test must not start or "
                "change runs. Bind the session to saga_kit.engine or saga_kit.database_url."
            )

    replacements: list[tuple[object, str, Any]] = [
        (Database, "_execute", staticmethod(database._execute)),
        (Database, "connect", staticmethod(database.connect)),
        (Engine, "require_schema", adopt),
        (Engine, "eager", True),
        (Engine, "send", lambda engine, messages: None),
        (Engine, "drive", lambda engine, id, queue: worker.finish(id)),
        # Leases are taken away only between attempts, so none needs its renewing thread.
        (LeaseKeeper, "hold", lambda keeper, run_id, seq, left: Lease(run_id, seq, 0, 0)),
        (subscriptions, "register", lambda engine: None),  # It would reach the event transport.
        (tasks, "run_attempt", worker.attempt),
    ]
    with ExitStack() as stack:
        for owner, attribute, value in replacements:
            stack.enter_context(patch.object(owner, attribute, value))
        yield
