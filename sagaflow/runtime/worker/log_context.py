"""Puts `run_id` and `step` on the log records that are written while a run is worked on."""

import logging
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

_subject: ContextVar[tuple[str, str | None] | None] = ContextVar("sagaflow_log", default=None)


class logging_about:
    """A class, since a generator would cost every step more."""

    def __init__(self, run_id: str, step: str | None = None) -> None:
        self._subject = run_id, step

    def __enter__(self) -> None:
        _label_records()
        self._token = _subject.set(self._subject)

    def __exit__(self, *_: object) -> None:
        _subject.reset(self._token)


@cache
def _label_records() -> None:
    """Once, and only in a process that works on runs.

    A record factory runs before `extra` is applied, so a host's own `extra={"run_id": ...}`
    would raise KeyError. A filter would miss the handlers that it was not added to.
    """
    make_record = logging.Logger.makeRecord

    @wraps(make_record)
    def make_labelled_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if subject := _subject.get():
            vars(record).setdefault("run_id", subject[0])
            vars(record).setdefault("step", subject[1])
        return record

    logging.Logger.makeRecord = make_labelled_record  # type: ignore[method-assign]
