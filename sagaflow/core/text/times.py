"""Durations and moments, as people and HTTP headers write them."""

import re
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from sagaflow.core.errors import InvalidValue
from sagaflow.core.text.printing import brief

MAX_DURATION = 10 * 366 * 86400.0
# A Retry-After beyond this is more likely a timestamp or milliseconds than meant.
_LONGEST_WAIT = 86400.0
_UNITS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_SECONDS = {unit: size for size, units in _UNITS.items() for unit in units.split()}


def read_duration(text: str) -> timedelta:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]+)", text.strip().lower())
    if not match or match[2] not in _SECONDS:
        raise InvalidValue(
            f"'{brief(text, 40)}' is not a duration. Give a number and a unit: 90s, 45m, 12h, 30d."
        )
    if match[2] == "m" and "M" in text:  # Read as minutes, 6M would prune half a year's history.
        raise InvalidValue(
            f"'{brief(text, 40)}' could be minutes or months. Write minutes as 6m, months as 180d."
        )
    seconds = float(match[1]) * _SECONDS[match[2]]
    if seconds > MAX_DURATION:
        raise InvalidValue(f"'{brief(text, 40)}' is over the limit of 10 years.")
    return timedelta(seconds=seconds)


def span(seconds: float) -> str:
    """A duration as a person would say it."""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds, 2):g} s"


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def clock_time(seconds: float) -> str:
    return f"{moment(seconds):%Y-%m-%d %H:%M:%S} UTC"


def retry_after(header: str) -> float | None:
    """HTTP's Retry-After, in seconds from now. None if it is missing, unreadable or past."""
    header = header.strip()
    if header.isascii() and header.replace(".", "", 1).isdigit():
        seconds = float(header)
    else:
        try:
            when = parsedate_to_datetime(header)
        except (ValueError, OverflowError):
            return None
        seconds = (when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return min(seconds, _LONGEST_WAIT) if seconds > 0 else None
