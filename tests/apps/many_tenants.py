"""The app `many` with a tenant, kept in a context variable or in a thread-local."""

import os
import threading
from contextlib import contextmanager
from contextvars import ContextVar

from celery import current_task

from tests.apps.many import KEYED, celery, provider, sagas

__all__ = ["celery", "sagas"]


class Local(threading.local):
    value = None

    def get(self):
        return self.value

    def set(self, value):
        self.value = value


tenant = Local() if "TEST_THREAD_LOCAL" in os.environ else ContextVar("tenant", default=None)


@contextmanager
def as_tenant(name):
    tenant.set(name)
    try:
        yield
    finally:
        tenant.set(None)


sagas.carry("tenant", capture=tenant.get, restore=as_tenant)


@sagas.step(harmless=True, **KEYED)
async def greet(ctx) -> list:
    before = tenant.get()
    await provider.acall(ctx, "greet")
    on_the_loop = threading.current_thread().name == "sagaflow-loop"
    return [before, tenant.get(), current_task.name, on_the_loop]


greeting = sagas.saga("greeting", greet)
