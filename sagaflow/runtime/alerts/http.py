"""One POST, with a bound on the whole of it and no redirects."""

import base64
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import AbstractHTTPHandler, OpenerDirector, ProxyHandler, Request

from pydantic import SecretStr

from sagaflow.core.text.times import retry_after
from sagaflow.runtime.alerts.notice import Undelivered
from sagaflow.runtime.broker.connection_errors import explain

# 403 is how a firewall in front of a webhook answers a body that it dislikes.
_ABOUT_CONTENT = (400, 403, 406, 409, 413, 415, 422)


def post(url: SecretStr, body: bytes, timeout: float, headers: Mapping[str, str] = {}) -> None:
    """Raises `Undelivered` unless the answer is 2xx. The answer's body is never read."""
    handler, opener = _CutOff(timeout), OpenerDirector()
    opener.add_handler(ProxyHandler())
    opener.add_handler(handler)
    try:
        with opener.open(_request(url, body, headers), timeout=timeout) as response:
            status, wait = response.status, retry_after(response.headers.get("Retry-After", ""))
    except Exception as error:
        raise Undelivered("timed out" if handler.expired else explain(error)) from None
    finally:
        handler.done.set()
    if 300 <= status < 400:
        raise Undelivered(f"HTTP {status}, and redirects are not followed")
    if not 200 <= status < 300:
        for_content = status in _ABOUT_CONTENT and not wait
        raise Undelivered(f"HTTP {status}", wait or 0, for_content=for_content)


def _request(url: SecretStr, body: bytes, headers: Mapping[str, str]) -> Request:
    parts = urlsplit(url.get_secret_value())
    login, _, host = parts.netloc.rpartition("@")
    headers = {"Content-Type": "application/json", "User-Agent": "sagaflow", **headers}
    if login:
        pair = unquote_to_bytes(login if ":" in login else f"{login}:")
        headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
    return Request(parts._replace(netloc=host).geturl(), body, headers)


class _CutOff(AbstractHTTPHandler):
    """A handler that cuts the line at the timeout: a socket's own restarts with every byte."""

    def __init__(self, timeout: float) -> None:
        super().__init__()
        self.done = threading.Event()
        self.expired = False
        self._timeout = timeout

    def http_open(self, request: Request) -> HTTPResponse:
        def connect(host: str, **options: Any) -> HTTPConnection:
            kind = HTTPSConnection if request.type == "https" else HTTPConnection
            connection = kind(host, **options)
            threading.Thread(target=self._watch, args=(connection,), daemon=True).start()
            return connection

        return self.do_open(connect, request)

    https_open = http_open

    def _watch(self, connection: HTTPConnection) -> None:
        pause = self._timeout
        while not self.done.wait(pause):
            self.expired, pause = True, 0.1  # Again and again: it may not be connected yet.
            if (line := connection.sock) is not None:
                with suppress(OSError):
                    line.shutdown(socket.SHUT_RDWR)
