"""Attaches an engine to its Celery app."""

from typing import Any
from weakref import WeakMethod

from sagaflow.core.declare.definitions import Action
from sagaflow.core.errors import ConfigurationError
from sagaflow.runtime.engine.engine import Engine
from sagaflow.runtime.worker.startup import add_worker_step
from sagaflow.runtime.worker.tasks import Tasks


def bind(engine: Engine) -> None:
    """The first Sagaflow of a Celery app owns its tasks. Any other can only read and cancel."""
    if getattr(engine.celery, "_has_sagaflow", False):
        engine.catalog.subscribe(_refuse)
        return
    engine.celery._has_sagaflow = True
    # The Celery app keeps the tasks alive. A catalog may outlive many apps, and must not keep
    # their connections open.
    add = WeakMethod(Tasks(engine).add)
    engine.catalog.subscribe(lambda action: alive(action) if (alive := add()) else None)
    add_worker_step(engine)


def _refuse(action: Action[Any, Any]) -> None:
    raise ConfigurationError(
        f"{action} is declared on a second Sagaflow of the same Celery app. "
        "Create one Sagaflow, and import it wherever steps are declared."
    )
