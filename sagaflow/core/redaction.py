"""Keeps a run's input and results out of error text that leaves the database.

Libraries quote what they were given: `invalid input syntax for type integer: "..."`.
"""

from sagaflow.core.log import Log
from sagaflow.core.private_values import PrivateValues
from sagaflow.core.text import ErrorInfo, printable, without_passwords


def public_error(error: ErrorInfo, log: Log) -> ErrorInfo:
    return ErrorInfo(error.type, _without_the_runs_values(_first_line(error.text), log))


def public_text(text: str, log: Log) -> str:
    """For a sentence of ours, which may quote the run's errors."""
    for attempts in log.attempts.values():
        for attempt in attempts:
            if attempt.error:
                text = text.replace(attempt.error.text, _first_line(attempt.error.text))
    return _without_the_runs_values(text, log)


def without_values(text: str, stored: str) -> str:
    """Hides the strings and numbers that this stored value holds."""
    values = PrivateValues()
    values.add(stored)
    return values.hidden_in(text)


def _without_the_runs_values(text: str, log: Log) -> str:
    if log.pruned_at is None:  # Pruning leaves only a digest.
        log.private.add(log.input)
    return log.private.hidden_in(without_passwords(text))


def _first_line(text: str) -> str:
    """PostgreSQL, SQLAlchemy and pydantic put rows, parameters and values on the lines after it."""
    return text.partition(printable("\n"))[0]
