"""Reads HTTP's Retry-After, which is a number of seconds or a date."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

# A Retry-After beyond this is more likely a timestamp or milliseconds than meant.
_LONGEST_WAIT = 86400.0


def retry_after(header: str) -> float | None:
    """In seconds from now. None if it is missing, unreadable or past."""
    header = header.strip()
    if header.isascii() and header.replace(".", "", 1).isdigit():
        seconds = float(header)
    else:
        try:
            moment = parsedate_to_datetime(header)
        except (ValueError, OverflowError):
            return None
        seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return min(seconds, _LONGEST_WAIT) if seconds > 0 else None
