"""Sagas on Celery and PostgreSQL that know "failed" from "may have happened"."""

from sagaflow.app.run import Run
from sagaflow.app.saga import Saga
from sagaflow.app.sagaflow import Sagaflow
from sagaflow.core.declare.context import Context, Failure, PartFailure
from sagaflow.core.declare.definitions import Step
from sagaflow.core.declare.flows import (
    each,
    first_of,
    optional,
    parallel,
    repeat,
    sleep,
    wait_for,
    when,
)
from sagaflow.core.declare.outcomes import (
    Applied,
    NotApplied,
    Pending,
    Rejected,
    TryAgain,
    Unavailable,
)
from sagaflow.core.declare.providers import Provider
from sagaflow.core.errors import (
    CannotCancel,
    ConfigurationError,
    DatabaseRefused,
    DatabaseUnavailable,
    DefinitionError,
    EventConflict,
    InvalidValue,
    MissingKey,
    NoResult,
    NotAtomic,
    Refused,
    RunConflict,
    RunNotFound,
    SagaflowError,
    SchemaError,
    SignalRefused,
    SignalTooLate,
)
from sagaflow.core.values.envelope import Event

__all__ = [
    "Applied",
    "CannotCancel",
    "ConfigurationError",
    "Context",
    "DatabaseRefused",
    "DatabaseUnavailable",
    "DefinitionError",
    "Event",
    "EventConflict",
    "Failure",
    "InvalidValue",
    "MissingKey",
    "NoResult",
    "NotApplied",
    "NotAtomic",
    "PartFailure",
    "Pending",
    "Provider",
    "Refused",
    "Rejected",
    "Run",
    "RunConflict",
    "RunNotFound",
    "Saga",
    "Sagaflow",
    "SagaflowError",
    "SchemaError",
    "SignalRefused",
    "SignalTooLate",
    "Step",
    "TryAgain",
    "Unavailable",
    "each",
    "first_of",
    "optional",
    "parallel",
    "repeat",
    "sleep",
    "wait_for",
    "when",
]
