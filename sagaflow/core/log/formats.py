"""The number that tells a reader whether it understands a run."""

from sagaflow.core.errors import SchemaError

# Raise it with any change that an older reader would trip on or misjudge: a new entry type, plan
# node, option, value tag or rule. Each save stamps it on the run.
FORMAT = 2
# What parsing a stored plan, contract or word raises, if a newer release wrote it.
UNKNOWN_FORMAT = (KeyError, TypeError, ValueError)


class RunTooNew(SchemaError):
    """A newer release has written to the run. This one may record a report, and nothing else."""

    def __init__(self, run_id: str) -> None:
        super().__init__(
            f"Run {run_id!r} was written by a newer release of sagaflow. Upgrade this process."
        )
