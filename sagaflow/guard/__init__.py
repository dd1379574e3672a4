"""Makes a service safe to call twice. It needs PostgreSQL only: no Celery app and no worker."""

from sagaflow.guard.handlers import GuardedCompensation, GuardedStep, guarded
from sagaflow.guard.http import StoredResponse
from sagaflow.guard.key_table import migrate, prune
from sagaflow.guard.rules import KeyInFlight, KeyPruned, KeyReused

__all__ = [
    "GuardedCompensation",
    "GuardedStep",
    "KeyInFlight",
    "KeyPruned",
    "KeyReused",
    "StoredResponse",
    "guarded",
    "migrate",
    "prune",
]
