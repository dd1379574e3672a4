"""Holds back a session's `after_commit` listeners while its commit() only releases a savepoint.

SQLAlchemy has no option for that, so this stands in for the session's own lists of listeners.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from sqlalchemy import inspect
from sqlalchemy.exc import InvalidRequestError
from sqlalchemy.orm import Session, SessionTransaction


class _Diverted:
    """Takes new listeners as usual, but the event goes to `instead`."""

    def __init__(self, session: Session, event: str, instead: Callable[..., None]) -> None:
        self._dispatch, self._event, self._instead = session.dispatch, event, instead
        found = getattr(self._dispatch, event)
        self.listeners: Any = (
            found if isinstance(found, _Diverted) else found.for_modify(self._dispatch)
        )
        setattr(self._dispatch, event, self)

    def __call__(self, *arguments: object) -> None:
        self._instead(*arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.listeners, name)

    def __iter__(self) -> Iterator[Callable[..., object]]:
        yield from self.listeners

    def undo(self) -> None:
        setattr(self._dispatch, self._event, self.listeners)


@contextmanager
def savepoints_unheard(session: Session) -> Iterator[None]:
    """SQLAlchemy fires `after_commit` for a savepoint too, which a listener may not expect."""

    def unless_nested(session: Session) -> None:
        if not session.in_nested_transaction():
            diverted.listeners(session)

    diverted = _Diverted(session, "after_commit", unless_nested)
    try:
        yield
    finally:
        diverted.undo()


class HeldListeners:
    """A session's `after_commit` listeners, held back until the real commit."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._committed: SessionTransaction | None = None
        self._after_commit = _Diverted(session, "after_commit", self._note_commit)
        # Listeners forget there what they gathered for after_commit, so it has to come later.
        self._after_end = _Diverted(session, "after_transaction_end", self._end_unless_committed)

    def load_what_they_may_read(self) -> None:
        """They will have no connection, and an earlier commit() has expired the objects."""
        if self._after_commit.listeners:
            for each in [each for each in self._session if inspect(each).expired]:
                with suppress(InvalidRequestError):  # Its row is gone.
                    self._session.refresh(each)

    def release(self) -> list[Callable[[], object]]:
        """Gives the calls that the session's last commit() would have made."""
        self._after_commit.undo()
        self._after_end.undo()
        if self._committed is None:
            return []
        return [
            *(partial(each, self._session) for each in self._after_commit),
            *(partial(each, self._session, self._committed) for each in self._after_end),
        ]

    def _note_commit(self, session: Session) -> None:
        if not session.in_nested_transaction():
            self._committed = session.get_transaction()

    def _end_unless_committed(self, session: Session, transaction: SessionTransaction) -> None:
        if transaction is not self._committed:
            self._after_end.listeners(session, transaction)
