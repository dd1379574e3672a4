"""The atomic action that this code runs in, whose transaction a `start` or `publish` joins."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sqlalchemy.orm import Session

from sagaflow.runtime.engine import Engine

_open: ContextVar[tuple[Engine, Session | None] | None] = ContextVar(
    "sagaflow_open_action", default=None
)


@contextmanager
def running(engine: Engine, session: Session | None) -> Iterator[None]:
    token = _open.set((engine, session))
    try:
        yield
    finally:
        _open.reset(token)


def session_of(engine: Engine) -> Session | None:
    """None in another Sagaflow's action, which may be on another database."""
    owner, session = _open.get() or (None, None)
    return session if owner is engine else None
