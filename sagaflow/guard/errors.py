"""Why the guard has no outcome to give."""

from sagaflow.core.errors import SagaflowError


class KeyInFlight(SagaflowError):
    """A transaction that is still open holds the key. It may yet commit."""


class KeyReused(SagaflowError, ValueError):
    """The key was first used with other parameters."""


class KeyPruned(SagaflowError, LookupError):
    """The key was used, but its outcome has been pruned."""
