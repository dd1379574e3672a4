"""The `sagaflow` command."""

from sagaflow.cli import alerts, dlq, monitoring, recovery, runs, services
from sagaflow.cli.root import main

for _command in (*runs.COMMANDS, *recovery.COMMANDS, dlq.dlq, *services.COMMANDS):
    main.add_command(_command)
for _command in (alerts.alerts, *monitoring.COMMANDS):
    main.add_command(_command)

__all__ = ["main"]
