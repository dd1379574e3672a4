"""Puts `run_id` and `step` on the log records that are written while a run is worked on."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

_subject: ContextVar[tuple[str, str | None] | None] = ContextVar("sagaflow_log", default=None)


class logging_about:
    """The block in which records get these labels."""

    __slots__ = ("_subject", "_token")

    def __init__(self, run_id: str, step: str | None = None) -> None:
        self._subject = run_id, step

    def __enter__(self) -> None:
        if not isinstance(factory := logging.getLogRecordFactory(), _Factory):
            logging.setLogRecordFactory(_Factory(factory))
        self._token = _subject.set(self._subject)

    def __exit__(self, *_: object) -> None:
        _subject.reset(self._token)


def run_in_hand() -> str | None:
    """The id of the run that this code works for."""
    return subject[0] if (subject := _subject.get()) else None


class _Factory:
    """A record factory that gives the record's logger our filter, just in time.

    It cannot label the record itself: a host's `extra={"run_id": ...}` would then raise KeyError.
    """

    def __init__(self, make: Callable[..., logging.LogRecord]) -> None:
        self._make = make

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self._make(*args, **kwargs)
        if _subject.get() and _label not in (logger := logging.getLogger(record.name)).filters:
            logger.filters = [_label, *logger.filters]  # First, so the host's see the labels.
        return record


def _label(record: logging.LogRecord) -> bool:
    if subject := _subject.get():
        vars(record).setdefault("run_id", subject[0])
        vars(record).setdefault("step", subject[1])
    return True
