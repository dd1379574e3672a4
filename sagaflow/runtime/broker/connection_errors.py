"""Why a connection failed, in words that are safe to show and to store."""

import os
import re
import socket
import ssl

_LOGIN = "it refuses the user name or password"
_FULL = "Redis has reached its maxmemory"
_REPLICA = "it is a read-only replica"

# An error's class, or the code in Redis's reply. By name, since not every library is installed.
_REFUSALS = {
    "AuthenticationError": _LOGIN,
    "AuthenticationWrongNumberOfArgsError": _LOGIN,
    "OutOfMemoryError": _FULL,
    "OOM": _FULL,
    "NoPermissionError": "Redis's ACL denies this user a command or a key",
    "MISCONF": "Redis takes no writes, because it failed to save to disk",
    "NOREPLICAS": "Redis takes no writes, because it has fewer replicas than min-replicas-to-write",
    "WRONGTYPE": "Redis has a key with the queue's name that is not a list",
    "AccessRefused": f"{_LOGIN}, or that user lacks a permission",
    "NotAllowed": "the virtual host does not exist, or is closed to this user",
    "MessageNacked": "the broker refused it, as when a queue is full",
}
_ABSENCES = {
    "ReadOnlyError": _REPLICA,
    "MasterDownError": _REPLICA,
    "BusyLoadingError": "Redis is still loading its data",
}
# redis-py keeps what went wrong with a Sentinel only as text.
_OF_A_SENTINEL = {
    "TimeoutError": "the Sentinel timed out",
    "AuthenticationError": "the Sentinel refuses the password in sentinel_kwargs, or needs one",
    "ConnectionError": "the Sentinel cannot be reached",
}


class Explained(Exception):
    """A refusal or a mistake in the settings, whose text is our own."""


def explain(error: BaseException) -> str:
    """Never a foreign error's message, which may quote a URL or a password."""
    if refused := refusal(error):
        return refused
    chain = _chain(error)
    for each in chain:
        kind = type(each).__name__
        if kind in _ABSENCES:
            return _ABSENCES[kind]
        if kind == "KafkaException":
            return f"Kafka reports {each.args[0].name().lstrip('_')}"
        if kind == "MasterNotFoundError":
            causes = (words for name, words in _OF_A_SENTINEL.items() if name in str(each))
            return next(causes, "the Sentinel knows no live master by that master_name")
        if isinstance(each, TimeoutError):
            return "timed out"
        if isinstance(each, ssl.SSLError):
            return f"TLS failed ({getattr(each, 'reason', None) or type(each).__name__})"
        if isinstance(each, socket.gaierror):
            return "the host name could not be resolved"
        if isinstance(each, OSError) and isinstance(each.errno, int):
            return os.strerror(each.errno).lower()
    return type(chain[-1]).__name__


def refusal(error: BaseException) -> str | None:
    """The cause, unless the server is merely away or standing by."""
    for each in _chain(error):
        if isinstance(each, Explained):
            return str(each)
        kind = type(each).__name__
        for name in re.findall(r"[A-Z]+", str(each)) if kind == "ResponseError" else [kind]:
            if name in _REFUSALS:
                return _REFUSALS[name]
    return None


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain
