"""Reads a duration that a test gives."""

from datetime import timedelta

from sagaflow.core.errors import ConfigurationError


def in_seconds(value: float | timedelta, what: str) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float) or not number >= 0:
        raise ConfigurationError(f"{what} must be 0 or more seconds or a timedelta, not {value!r}.")
    return float(number)
