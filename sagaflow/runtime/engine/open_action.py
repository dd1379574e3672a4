"""The atomic action that this code runs in, whose transaction a `start` or `publish` joins."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from sqlalchemy.orm import Session

from sagaflow.runtime.engine.engine import Engine
from sagaflow.store.db.transactions import CallerTransaction, SessionLike, SqlAlchemyTransaction

Callbacks = list[Callable[[], object]]


class _Action(NamedTuple):
    engine: Engine
    session: Session | None
    callbacks: Callbacks


_open: ContextVar[_Action | None] = ContextVar("sagaflow_open_action", default=None)


class _Joined(SqlAlchemyTransaction):
    def __init__(self, session: Session, callbacks: Callbacks) -> None:
        super().__init__(session)
        self.announces_commit = True
        self._callbacks = callbacks

    def after_commit(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)


@contextmanager
def running(engine: Engine, session: Session | None) -> Iterator[Callbacks]:
    """Gives what is to be called once the action has committed."""
    action = _Action(engine, session, [])
    token = _open.set(action)
    try:
        yield action.callbacks
    finally:
        _open.reset(token)


def joined(engine: Engine, given: SessionLike | None = None) -> CallerTransaction | None:
    """None in another Sagaflow's action, which may be on another database."""
    action = _open.get()
    if action and action.engine is engine and action.session and given in (None, action.session):
        return _Joined(action.session, action.callbacks)
    return None
