"""Why a connection failed, in words that are safe to show and to store."""

import os
import socket
import ssl


def explain(error: BaseException) -> str:
    """Never the error's message, which may quote a URL or a password."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    for each in chain:
        if type(each).__name__ == "KafkaException":  # By name, since the library is an extra.
            return f"Kafka reports {each.args[0].name().lstrip('_')}"
        if isinstance(each, TimeoutError):
            return "timed out"
        if isinstance(each, ssl.SSLError):
            return f"TLS failed ({getattr(each, 'reason', None) or type(each).__name__})"
        if isinstance(each, socket.gaierror):
            return "the host name could not be resolved"
        if isinstance(each, OSError) and isinstance(each.errno, int):
            return os.strerror(each.errno).lower()
    return type(chain[-1]).__name__
