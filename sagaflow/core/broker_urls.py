"""Reads a broker's URL, or a failover list of them, without ever quoting it."""

import re
from collections.abc import Sequence
from urllib.parse import parse_qsl, urlsplit

UNREADABLE = (
    "its URL cannot be read. Write it as scheme://user:password@host:port/path, and percent-encode "
    "the password: / as %2F, ? as %3F, # as %23, ; as %3B, [ as %5B and ] as %5D"
)


def split(given: str | Sequence[str]) -> list[str]:
    """The URLs of a failover list. After the first, one may be a bare host name."""
    pieces = given.split(";") if isinstance(given, str) else given
    urls = [url for piece in pieces if (url := piece.strip())]
    if any("@" in url and "://" not in url for url in urls[1:]):
        return [";".join(urls)]  # That ; was in a password.
    return urls


def is_readable(url: str) -> bool:
    """False also if it parses, but with a part of the password as its host or port."""
    if "://" not in url:
        return "@" not in url
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return False
    if not parts.scheme or ";" in url:
        return False
    if ":" not in parts.netloc:
        return True
    names = "".join(name for name, _ in parse_qsl(parts.query, keep_blank_values=True))
    # A virtual host may have an @ in its name, but that is not followed by a port or a path.
    may_have_at = "amqp" in parts.scheme and "@" in parts.netloc
    in_path = re.search("@.*[:/]" if may_have_at else "@", parts.path)
    in_query = "@" in names or ("@" in parts.query and not parts.hostname)
    return not (in_path or in_query or "@" in parts.fragment)
