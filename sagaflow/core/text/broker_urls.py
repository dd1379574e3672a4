"""Reads a broker's URL, or a failover list of them, without ever quoting it."""

import re
from collections.abc import Sequence
from urllib.parse import parse_qsl, unquote, urlsplit

UNREADABLE = (
    "its URL cannot be read. Write it like redis://user:password@host:6379/0, and percent-encode "
    "the password: / as %2F, ? as %3F, # as %23, ; as %3B, [ as %5B and ] as %5D"
)
_REDIS = ("redis", "rediss", "sentinel")
_AMQP = ("amqp", "amqps", "pyamqp", "librabbitmq")


def split(given: str | Sequence[str]) -> list[str]:
    """The URLs of a failover list. After the first, one may be a bare host name."""
    pieces = given.split(";") if isinstance(given, str) else given
    urls = [url for piece in pieces if (url := piece.strip())]
    if any("@" in url and "://" not in url for url in urls[1:]):
        return [";".join(urls)]  # That ; was in a password.
    return urls


def is_readable(url: str) -> bool:
    """False also if it parses, but with a part of the password as its host or port."""
    scheme, separator, _ = url.lower().partition("://")
    if not separator:
        return "@" not in url
    if scheme not in _REDIS + _AMQP:
        return True  # Some of kombu's other transports have a syntax of their own.
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 (it raises)
    except ValueError:
        return False
    names = "".join(name for name, _ in parse_qsl(parts.query, keep_blank_values=True))
    if ";" in url or "@" in names + parts.fragment or ("@" in parts.query and not parts.hostname):
        return False
    if scheme in _REDIS:
        return bool(re.fullmatch(r"/{0,2}\d*", unquote(parts.path)))
    # A virtual host may have an @ in its name, but that is not followed by a port or a path.
    ends_in_password = ":" in parts.netloc and "@" not in parts.netloc
    return not re.search("@" if ends_in_password else "@.*[:/]", parts.path)
