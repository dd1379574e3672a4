"""The errors that sagaflow raises."""

from collections.abc import Sequence

from sagaflow.core.move import Advice

# What parsing a stored plan, contract or word raises, if a newer release wrote it.
UNKNOWN_FORMAT = (KeyError, TypeError, ValueError)


class SagaflowError(Exception):
    """Base of every error below."""


class DefinitionError(SagaflowError, ValueError):
    """A step, compensation or saga is declared wrongly."""


class ConfigurationError(SagaflowError, ValueError):
    """A setting is missing or wrong."""


class SchemaError(SagaflowError):
    """The database does not have the schema that this version needs."""


class DatabaseUnavailable(SagaflowError, ConnectionError):
    """PostgreSQL did not complete a statement. A write may have been committed all the same."""


class DatabaseRefused(SagaflowError):
    """PostgreSQL rejected a statement, and will again until a person has removed the cause."""

    def __init__(self, message: str, sqlstate: str | None = None) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate  # None if the driver would not send the statement.


class NotAtomic(SagaflowError):
    """Something was asked that cannot commit together with the saga log."""


class InvalidValue(SagaflowError, ValueError):
    """An id, input or result cannot be stored or read as declared."""


class RunNotFound(SagaflowError, LookupError):
    """No run has this id."""


class RunConflict(SagaflowError, ValueError):
    """The id belongs to a run of another saga, or with another input."""


class EventConflict(SagaflowError, ValueError):
    """The id belongs to an event with another name or payload."""


class NoResult(SagaflowError, LookupError):
    """The step has no result in this run."""


class Refused(SagaflowError):
    """The move is unsafe, or does not apply to the run as it stands."""

    def __init__(self, reason: str, alternatives: Sequence[Advice] = ()) -> None:
        super().__init__(reason)
        self.reason = reason
        self.alternatives = tuple(alternatives)

    def __str__(self) -> str:
        lines = [f"  {each.command}\n      {each.reason}" for each in self.alternatives]
        return "\n".join([self.reason, *(["Safe instead:", *lines] if lines else [])])


class CannotCancel(Refused):
    """The run has ended, or is past its point of no return."""


class SignalRefused(Refused):
    """The run does not wait for this signal, has another, or can no longer act on it."""


class SignalTooLate(SignalRefused):
    """The signal was not taken, and never can be. If it stands for a payment, refund that."""


class Unreadable(SagaflowError):
    """Another process can read what this one cannot. A worker records its report, and no more."""


class MissingKey(Unreadable):
    """Something is encrypted with a key that this process lacks, or was changed since."""


class RunTooNew(SchemaError, Unreadable):
    """A newer release has written to the run."""

    def __init__(self, quoted_id: str) -> None:
        super().__init__(
            f"Run {quoted_id} was written by a newer release of sagaflow. Upgrade this process."
        )
