"""Attaches a Sagaflow's engines to their Celery app."""

from typing import Any
from weakref import WeakMethod

from sagaflow.core.declare.definitions import Action
from sagaflow.core.errors import ConfigurationError
from sagaflow.runtime.engine.engines import Engines
from sagaflow.runtime.worker.startup import add_worker_step
from sagaflow.runtime.worker.tasks import Tasks


def bind(engines: Engines) -> None:
    """The first Sagaflow of a Celery app owns its tasks. Any other can only read and cancel."""
    if getattr(engines.celery, "_has_sagaflow", False):
        engines.catalog.subscribe(_refuse)
        return
    engines.celery._has_sagaflow = True
    # The Celery app keeps the tasks alive. A catalog may outlive many apps, and must not keep
    # their connections open.
    add = WeakMethod(Tasks(engines).add)
    engines.catalog.subscribe(lambda action: alive(action) if (alive := add()) else None)
    add_worker_step(engines)


def _refuse(action: Action[Any, Any]) -> None:
    raise ConfigurationError(
        f"{action} is declared on a second Sagaflow of the same Celery app. "
        "Create one Sagaflow, and import it wherever steps are declared."
    )
