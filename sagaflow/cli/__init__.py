"""The `sagaflow` command."""

from sagaflow.cli import (
    alerts,
    console,
    dlq,
    events,
    guard,
    monitoring,
    recovery,
    runbook,
    runs,
    services,
)
from sagaflow.cli.root import main

for _command in (*runs.COMMANDS, *recovery.COMMANDS, dlq.dlq, *services.COMMANDS):
    main.add_command(_command)
for _command in (
    alerts.alerts,
    console.console,
    events.events,
    guard.guard,
    runbook.runbook,
    *monitoring.COMMANDS,
):
    main.add_command(_command)

__all__ = ["main"]
