"""Reads a PostgreSQL URL in libpq's syntax or SQLAlchemy's, and writes one that both read alike.

A `ValueError` from here names the cause and quotes no value.
"""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, unquote_plus, urlencode

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Conninfo
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

LIBPQ_KEYWORDS = frozenset(option.keyword.decode() for option in Conninfo.get_defaults())
# These shape a driver's Python objects, and say nothing of where or how safely it connects.
_FOR_THE_DRIVER = frozenset(
    {
        "autocommit",
        "connection_factory",
        "context",
        "cursor_factory",
        "plugin",
        "prepare_threshold",
        "prepared_statement_cache_size",
        "row_factory",
    }
)
_OTHER_NAMES = {"database": "dbname", "ssl": "sslmode"}  # psycopg2's and asyncpg's.
_SCHEME = re.compile(r"postgres(?:ql)?(\+\w+)?://", re.IGNORECASE)
# Only SQLAlchemy gives these a meaning. libpq would keep the last host, or look up "name:port".
_HOST_LIST = re.compile(r"(^|&)((host|port)=.*&\3=|host=[\w.-]*(:|%3[Aa])\d*(&|$))")
_NOT_POSTGRES = "it must be a PostgreSQL URL: postgresql://user:password@host/name"
_UNREADABLE = (
    "it cannot be read as a URL. Check its hosts, ports and parameters, and percent-encode any @ "
    "in its password"
)


def read(given: object) -> dict[str, str]:
    """The URL as libpq's parameters."""
    if isinstance(given, URL):
        if not _SCHEME.fullmatch(f"{given.drivername}://"):
            raise ValueError(_NOT_POSTGRES)
        return from_arguments(_arguments_of(given))
    text = str(given).strip()
    if not (scheme := _SCHEME.match(text)):
        raise ValueError(_NOT_POSTGRES)
    rest = text[scheme.end() :]
    parameters = _as_libpq(rest, for_sqlalchemy=bool(scheme[1]))
    return _as_sqlalchemy(rest) if parameters is None else parameters


def from_arguments(arguments: Mapping[str, Any]) -> dict[str, str]:
    """What a driver's `connect` would be given, as libpq's parameters."""
    parameters: dict[str, object] = {}
    for key in ("conninfo", "dsn"):
        try:
            parameters |= conninfo_to_dict(arguments.get(key, ""))
        except ProgrammingError:  # Its message quotes the value.
            raise ValueError(f"its {key} cannot be read") from None
    for key, value in arguments.items():
        if value is None or key in _FOR_THE_DRIVER or key in ("conninfo", "dsn"):
            continue
        name = _OTHER_NAMES.get(key, key)
        if name not in LIBPQ_KEYWORDS:
            raise ValueError(f"sagaflow connects with libpq, which has no parameter {key!r}")
        if isinstance(value, bool) or not isinstance(value, str | int | float | os.PathLike):
            raise ValueError(f"its parameter {key!r} must be one text or number")
        parameters[name] = value
    return {name: str(value) for name, value in parameters.items()}


def write(parameters: Mapping[str, str]) -> str:
    rest = dict(sorted(parameters.items()))

    def take(name: str, pattern: str, before: str = "") -> str:
        fits = re.fullmatch(pattern, rest.get(name, ""), re.ASCII | re.DOTALL)
        return before + quote(rest.pop(name), safe="") if fits else ""

    user = take("user", ".+")
    login = user and f"{user}{take('password', '.+', ':')}@"
    host = take("host", r"[\w.-]+")
    port = host and take("port", r"\d+", ":")
    name = take("dbname", r"[\w.-]+")
    query = urlencode(rest, safe="/,", quote_via=quote)
    return f"postgresql://{login}{host}{port}/{name}{query and '?'}{query}"


def place_of(parameters: Mapping[str, object]) -> tuple[str, str, str]:
    """Its host, port and database."""
    host, port, name = (str(parameters.get(each, "")) for each in ("host", "port", "dbname"))
    return host, port or "5432", name


def _as_libpq(rest: str, *, for_sqlalchemy: bool) -> dict[str, str] | None:
    """None unless it is libpq's syntax beyond doubt."""
    start = re.match(r"([^@/]*@)?([^?]*)\??", rest)
    assert start
    query = rest[start.end() :]
    if "@" in start[2] or _HOST_LIST.search(query):
        return None
    pairs = [
        pair.replace("+", "%20") if for_sqlalchemy or _plus_is_a_space(pair) else pair
        for pair in query.split("&")
        if pair and not re.fullmatch(r"\w+=", pair)
    ]
    try:
        parsed = conninfo_to_dict(f"postgresql://{start[0]}{'&'.join(pairs)}")
    except (ProgrammingError, UnicodeError):
        return None
    parameters = {name: str(value) for name, value in parsed.items()}
    return parameters if re.fullmatch(r"[\d,]*", parameters.get("port", "")) else None


def _plus_is_a_space(pair: str) -> bool:
    """It always is to SQLAlchemy, and never to libpq. A URL with no driver may be for either."""
    name, _, value = pair.partition("=")
    if name == "options":
        return bool(re.search(r"-c\+|\+-|^\+", value))  # The server would refuse a plus there.
    if re.fullmatch(r"host|passfile|ssl.*(cert|key|crl|dir)", name):
        return not os.path.exists(unquote(value)) and os.path.exists(unquote_plus(value))
    return name.endswith("application_name")


def _as_sqlalchemy(rest: str) -> dict[str, str]:
    try:
        url = make_url(f"postgresql://{rest}")
    except (ArgumentError, ValueError):
        raise ValueError(_UNREADABLE) from None
    if url.password is not None:
        # Before a second @, what looks like a host, a database or a parameter may be the password.
        place, _, query = rest.partition(":")[2].partition("@")[2].partition("?")
        names = {pair.partition("=")[0] for pair in query.split("&")}
        if "@" in place or ("@" in query and names - LIBPQ_KEYWORDS):
            raise ValueError(_UNREADABLE)
    return from_arguments(_arguments_of(url))


def _arguments_of(url: URL) -> dict[str, Any]:
    dialect: Any = url.set(drivername="postgresql+psycopg").get_dialect()
    try:
        return dict(dialect().create_connect_args(url)[1])
    except (ArgumentError, ValueError):
        raise ValueError(
            "its hosts and ports do not pair up. Write host=a:5432&host=b:5432, or "
            "host=a,b&port=5432,5432"
        ) from None
