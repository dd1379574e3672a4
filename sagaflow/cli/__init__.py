"""The `sagaflow` command."""

from sagaflow.cli import dlq, recovery, runs, services
from sagaflow.cli.root import main

for _command in (*runs.COMMANDS, *recovery.COMMANDS, dlq.dlq, *services.COMMANDS):
    main.add_command(_command)

__all__ = ["main"]
