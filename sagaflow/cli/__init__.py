"""The `sagaflow` command. Each of these modules adds its commands to `main`."""

from sagaflow.cli import dlq, events, monitoring, providers, recovery, runs, services  # noqa: F401
from sagaflow.cli.root import main

__all__ = ["main"]
