"""The options of `step` and `compensation`, and what makes them wrong."""

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from difflib import get_close_matches
from typing import Any, TypedDict, get_args

from sagaflow.core.errors import DefinitionError
from sagaflow.core.log.contract import HOLD_FOR, Contract, IfFails
from sagaflow.core.text.times import MAX_DURATION, span

Duration = float | timedelta
MAX_NAME_LENGTH = 100
MAX_TIMEOUT = 7 * 86400.0


class SharedOptions(TypedDict, total=False):
    """The options that a provider can give to all its actions."""

    atomic: bool
    idempotent: bool | timedelta
    timeout: Duration
    settle: Duration
    attempts: int
    backoff: Duration
    backoff_max: Duration
    rejected_on: type[Exception] | Sequence[type[Exception]]
    hold_for: Duration
    queue: str | None


def check_name(name: object, what: str) -> str:
    if (
        isinstance(name, str)
        and 0 < len(name) <= MAX_NAME_LENGTH
        and name.isprintable()
        and name == name.strip()
        and not set(name) & set("[]")
    ):
        return name
    raise DefinitionError(
        f"{name!r} cannot name {what}. Use 1 to {MAX_NAME_LENGTH} printable characters, "
        "with no square brackets and no space at either end."
    )


def seconds(
    value: object, what: str, *, positive: bool = False, most: float = MAX_DURATION
) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise DefinitionError(f"{what} must be seconds or a timedelta, not {value!r}.")
    if not 0 <= number <= most or (positive and number == 0):
        least = "more than 0" if positive else "0 or more"
        raise DefinitionError(f"{what} must be {least} and at most {span(most)}, not {value!r}.")
    return float(number)


class Options:
    """Reads one action's options, and names the action in each complaint."""

    def __init__(self, subject: str, given: Mapping[str, Any], known: frozenset[str]) -> None:
        self._subject = subject
        self._given = given
        for option in given.keys() - known:
            near = get_close_matches(option, known, n=1)
            hint = f"Did you mean {near[0]}?" if near else f"Use: {', '.join(sorted(known))}."
            raise self._wrong(f"there is no option {option}. {hint}")

    def contract(self, default_attempts: int) -> Contract:
        contract = Contract(
            timeout=self.duration("timeout", 30, positive=True, most=MAX_TIMEOUT),
            settle=self.duration("settle", 60),
            attempts=self._attempts(default_attempts),
            window=self._window(),
            atomic=self.flag("atomic"),
            irreversible=self.flag("irreversible"),
            harmless=self.flag("harmless"),
            if_fails=self._given.get("if_fails", "rollback"),
            keeps_keys=self._given.get("idempotent") == timedelta.max,
            provider=provider.name if (provider := self._given.get("provider")) else None,
            hold_for=self.duration("hold_for", HOLD_FOR),
        )
        windowed = isinstance(self._given.get("idempotent"), timedelta)
        if windowed and contract.window <= contract.timeout + contract.settle:
            raise self._wrong(
                f"the idempotent window ({span(contract.window)}) is no longer than timeout + "
                f"settle ({span(contract.timeout)} + {span(contract.settle)}), so a repeat could "
                "never be allowed. Shorten timeout and settle, or declare idempotent=False."
            )
        if contract.irreversible and contract.harmless:
            raise self._wrong(
                "it cannot be both irreversible and harmless. Keep one. To go on when a real "
                "effect has failed, put its step in optional(...)."
            )
        if contract.if_fails not in get_args(IfFails):
            raise self._wrong(
                f'if_fails must be "rollback", "park" or "continue", not {contract.if_fails!r}.'
            )
        if contract.if_fails == "continue" and not contract.harmless:
            raise self._wrong(
                'if_fails="continue" is only for a step with harmless=True, whose effect may be '
                "left unknown. For a real effect, put the step in optional(...): the run then goes "
                "on once it is known to have failed."
            )
        return contract

    def duration(
        self, option: str, default: float, *, positive: bool = False, most: float = MAX_DURATION
    ) -> float:
        value = self._given.get(option, default)
        return seconds(value, f"{self._subject}: {option}", positive=positive, most=most)

    def flag(self, option: str) -> bool:
        value = self._given.get(option, False)
        if not isinstance(value, bool):
            raise self._wrong(f"{option} must be True or False, not {value!r}.")
        return value

    def queue(self) -> str | None:
        queue = self._given.get("queue")
        return None if queue is None else check_name(queue, f"the queue of {self._subject}")

    def retrying(self) -> tuple[float, float, tuple[type[Exception], ...]]:
        """`backoff`, `backoff_max` and `rejected_on`."""
        backoff = self.duration("backoff", 1)
        return backoff, self.duration("backoff_max", max(300, backoff)), self._rejected_on()

    def _rejected_on(self) -> tuple[type[Exception], ...]:
        given = self._given.get("rejected_on", ())
        types = tuple(given) if isinstance(given, tuple | list | set) else (given,)
        if not all(isinstance(each, type) and issubclass(each, Exception) for each in types):
            raise self._wrong(f"rejected_on takes exception classes, not {given!r}.")
        return types

    def _attempts(self, default: int) -> int:
        attempts = self._given.get("attempts", default)
        if type(attempts) is not int or attempts < 1:
            raise self._wrong(f"attempts must be a whole number from 1, not {attempts!r}.")
        return attempts

    def _window(self) -> float:
        idempotent = self._given.get("idempotent")
        if self.flag("atomic"):
            if idempotent is not None:
                raise self._wrong("it cannot be both atomic and idempotent=. Keep one.")
            return 0
        if idempotent is None:
            raise self._wrong(
                "it has no contract. Declare atomic=True if it only writes to the saga's "
                "database, idempotent=True if it is always safe to repeat, "
                "idempotent=timedelta(...) if the provider drops repeats of ctx.key for that "
                "long (timedelta.max: for ever), or idempotent=False."
            )
        if isinstance(idempotent, bool):
            return math.inf if idempotent else 0
        if not isinstance(idempotent, timedelta):
            raise self._wrong(
                f"idempotent must be True, False or a timedelta, not {idempotent!r}. "
                "For a window, write it with its unit: timedelta(hours=24)."
            )
        return math.inf if idempotent == timedelta.max else idempotent.total_seconds()

    def _wrong(self, problem: str) -> DefinitionError:
        return DefinitionError(f"{self._subject}: {problem}")
