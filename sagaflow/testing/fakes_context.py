"""What fake providers share with the kit that is open: its time, its resets and its faults."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING

from sagaflow.core.errors import ConfigurationError
from sagaflow.testing.clock import MovableClock

if TYPE_CHECKING:
    from sagaflow.testing.provider import FakeProvider


class ReplyLost(ConnectionError):
    """The caller got no answer, and cannot tell what the provider did."""


@dataclass(frozen=True)
class Mishap:
    error: BaseException
    # How long until the call takes effect all the same. None is never.
    applies_after: float | None


@dataclass
class Trap:
    """Set for one attempt. The first call of a fake provider springs it."""

    mishap: Mishap | None = None
    catches_lookups: bool = False  # In a verify, `find` is the call.
    sprung: bool = False
    operations: set[str] = field(default_factory=set)  # All that the attempt called.

    def spring(self) -> Mishap | None:
        first, self.sprung = not self.sprung, True
        return self.mishap if first else None


trap: ContextVar[Trap | None] = ContextVar("sagaflow_trap", default=None)


class Scene:
    def __init__(self, clock: MovableClock) -> None:
        self.clock = clock
        self.providers: dict[FakeProvider, Callable[[], None]] = {}


# Not a context variable, because a provider may be served from another thread.
_scenes: list[Scene] = []


def current() -> Scene | None:
    return _scenes[-1] if _scenes else None


def now() -> float:
    return time.time() + (_scenes[-1].clock.shift if _scenes else 0)


@contextmanager
def playing(clock: MovableClock) -> Iterator[Scene]:
    """On leaving, each provider that was used is put back as it was."""
    shift = clock.shift
    _scenes.append(scene := Scene(clock))
    try:
        yield scene
    finally:
        _scenes.pop()
        clock.shift = shift
        for restore in scene.providers.values():
            restore()


def in_seconds(value: float | timedelta, what: str) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float) or not number >= 0:
        raise ConfigurationError(f"{what} must be 0 or more seconds or a timedelta, not {value!r}.")
    return float(number)
