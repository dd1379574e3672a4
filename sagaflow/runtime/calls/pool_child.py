"""Decides when a pool's child may end while it has one of our messages in hand."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import FrameType
from typing import Any

from celery import Task

from sagaflow.runtime.broker import celery_internals


class Retire(SystemExit):
    """The order to end this process once the attempt is recorded: nothing else ends a thread."""

    def __init__(self, error: BaseException | None) -> None:
        """It stands in for the action's own error, whose frames and HTTP status are logged."""
        super().__init__()
        self.__cause__, self.__traceback__ = error, error.__traceback__ if error else None


def shielded(body: Callable[..., Any], before_exit: Callable[[], None]) -> Callable[..., Any]:
    """The body of a task that SIGTERM does not interrupt.

    Heroku and systemd send that signal to every process. The worker's main process gets it too,
    and ends its children once they are idle. To end one sooner it uses another signal: see
    `consumer_internals.spare_requests`.
    """

    @wraps(body)
    def run(task: Task, *args: Any, **kwargs: Any) -> Any:
        if task.request.is_eager or celery_internals.index_in_pool() is None:
            return body(task, *args, **kwargs)
        with overlooking_sigterm():
            try:
                return body(task, *args, **kwargs)
            except Retire:
                before_exit()
                os._exit(celery_internals.EXIT_TO_BE_REPLACED)

    return run


@contextmanager
def overlooking_sigterm() -> Iterator[None]:
    pid = os.getpid()

    # Not SIG_IGN, which the action's own processes would inherit.
    def overlook(number: int, frame: FrameType | None) -> None:
        if os.getpid() != pid:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    previous = signal.signal(signal.SIGTERM, overlook)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
