"""The `sagaflow` command. Each of these modules adds its commands to `main`."""

from sagaflow.cli import (  # noqa: F401
    data,
    dlq,
    events,
    finding,
    monitoring,
    providers,
    recovery,
    runs,
    services,
    waiting,
)
from sagaflow.cli.root import main

__all__ = ["main"]
