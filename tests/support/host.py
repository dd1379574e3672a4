"""What an app in tests/apps uses to reach the servers of its deployment.

The environment names them, in the test's process and in its workers alike.
"""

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
        return self._post(
            "/call",
            run_id=ctx.run_id,
            operation=operation,
            key=ctx.key,
            attempt=ctx.attempt,
            pid=os.getpid(),
            worker=os.environ.get("TEST_WORKER", ""),
            detail=detail,
        )

    def verify(self, ctx, operation):
        found = self._post("/look-up", run_id=ctx.run_id, operation=operation, key=ctx.key)
        return Applied(found) if found else NotApplied()

    def _post(self, path, **request):
        with closing(HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request("POST", path, json.dumps(request).encode())
            response = connection.getresponse()
            body = response.read()
        if response.status == 422:
            raise Rejected(f"{request['operation']} was refused")
        if response.status == 429:
            raise TryAgain()
        if response.status != 200:
            raise ProviderError(f"HTTP {response.status}")
        return json.loads(body)


def write_journal(ctx, entry):
    """The effect of an atomic action. `Deployment.journal` reads those that were committed."""
    ctx.db.execute(
        text("INSERT INTO journal (run_id, entry) VALUES (:run_id, :entry)"),
        {"run_id": ctx.run_id, "entry": entry},
    )
