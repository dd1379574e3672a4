"""What an app in tests/apps uses to reach the servers of its deployment.

The environment names them, in the test's process and in its workers alike.
"""

import asyncio
import json
import os
from contextlib import closing
from http.client import HTTPConnection

from celery import Celery
from sqlalchemy import text

from sagaflow import Applied, NotApplied, Rejected, TryAgain


class ProviderError(Exception):
    """An answer that does not say whether the call was applied."""


def make_celery(name):
    celery = Celery(name, broker=os.environ["TEST_BROKER_URL"], set_as_current=False)
    celery.conf.update(json.loads(os.environ["TEST_CELERY_CONFIG"]))
    return celery


class ProviderClient:
    """Sets no timeout of its own, so that only the engine ends a call that hangs."""

    def __init__(self):
        self._port = int(os.environ["TEST_PROVIDER_PORT"])

    def call(self, ctx, operation, detail=None):
        """Ask for an effect under the action's key, and return its id."""
        return self._post("/call", _call(ctx, operation, detail))

    async def acall(self, ctx, operation, detail=None):
        body = json.dumps(request := _call(ctx, operation, detail)).encode()
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        with closing(writer):
            writer.write(b"POST /call HTTP/1.0\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
            head, _, answer = (await reader.read()).partition(b"\r\n\r\n")
        return _answer(request, int(head.split()[1]) if head else None, answer)

    def verify(self, ctx, operation):
        request = {"run_id": ctx.run_id, "operation": operation, "key": ctx.key}
        return Applied(found) if (found := self._post("/look-up", request)) else NotApplied()

    def _post(self, path, request):
        with closing(HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request("POST", path, json.dumps(request).encode())
            response = connection.getresponse()
            return _answer(request, response.status, response.read())


def _call(ctx, operation, detail):
    return {
        "run_id": ctx.run_id,
        "operation": operation,
        "key": ctx.key,
        "attempt": ctx.attempt,
        "pid": os.getpid(),
        "worker": os.environ.get("TEST_WORKER", ""),
        "detail": detail,
    }


def _answer(request, status, body):
    if status == 422:
        raise Rejected(f"{request['operation']} was refused")
    if status == 429:
        raise TryAgain()
    if status != 200:
        raise ProviderError(f"HTTP {status}")
    return json.loads(body)


def write_journal(ctx, entry):
    """The effect of an atomic action. `Deployment.journal` reads those that were committed."""
    ctx.db.execute(
        text("INSERT INTO journal (run_id, entry) VALUES (:run_id, :entry)"),
        {"run_id": ctx.run_id, "entry": entry},
    )
