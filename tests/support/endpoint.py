"""A loopback stand-in for a webhook, Slack or PagerDuty."""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sagaflow.testing.processes import wait_until
from tests.support.provider import PATIENCE

TRICKLE = "trickle"
SECRET_PATH = "/hooks/hunter2"


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes
    answer: object

    @property
    def json(self):
        return json.loads(self.body)


class Endpoint:
    """Gives each answer in `script`, then `answer`: a status, (status, headers) or TRICKLE."""

    def __init__(self, *script, answer=200):
        self.script = deque(script)
        self.answer = answer
        self.requests = []
        self.closed = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.endpoint = self
        self.url = f"http://127.0.0.1:{self._server.server_port}{SECRET_PATH}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def accepted(self):
        return [request.json for request in self.requests if request.answer == 200]

    def wait_for_accepted(self, count):
        wait_until(lambda: len(self.accepted) >= count, PATIENCE, f"{count} accepted request(s)")
        return self.accepted

    def wait_for_requests(self, count):
        wait_until(lambda: len(self.requests) >= count, PATIENCE, f"{count} request(s)")
        return list(self.requests)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        endpoint = self.server.endpoint
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = endpoint.script.popleft() if endpoint.script else endpoint.answer
        headers = {name.lower(): value for name, value in self.headers.items()}
        endpoint.requests.append(Received(self.path, headers, body, answer))
        if answer == TRICKLE:
            with suppress(OSError):
                while not endpoint.closed.wait(0.05):
                    self.wfile.write(b"H")
            return
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *args):
        pass
