"""TCP ports for servers that must be told theirs before they start."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def reserved_port() -> Iterator[int]:
    """A port that the kernel gives to nobody else, while its server starts or is down too.

    The holder never listens, so a server that sets SO_REUSEADDR can bind the port on loopback.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", 0))  # BSD lets two sockets share a port only if their addresses differ.
        yield holder.getsockname()[1]
