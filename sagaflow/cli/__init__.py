"""The `sagaflow` command."""

from sagaflow.cli import alerts, console, dlq, monitoring, recovery, runs, services
from sagaflow.cli.root import main

for _command in (*runs.COMMANDS, *recovery.COMMANDS, dlq.dlq, *services.COMMANDS):
    main.add_command(_command)
for _command in (alerts.alerts, console.console, *monitoring.COMMANDS):
    main.add_command(_command)

__all__ = ["main"]
