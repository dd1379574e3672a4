"""A step whose timeout is shorter than a publisher's patience with a frozen broker."""

import os

from sagaflow.runtime.broker import brokers
from sagaflow.runtime.engine.runner import Runner
from sagaflow.runtime.worker import task_events
from tests.apps.shop.app import celery, provider, sagas

__all__ = ["celery", "sagas"]

# However long the test takes over the first step, the second needs no message.
if "TEST_WORKER" in os.environ:
    Runner.seconds_per_message = 600
    brokers.TIMEOUT = 5
if "TEST_EVENTS_LINGER" in os.environ:
    task_events._LINGER = float(os.environ["TEST_EVENTS_LINGER"])


@sagas.step(idempotent=True, harmless=True)
def first(ctx) -> None:
    provider.call(ctx, "first")


@sagas.step(idempotent=True, harmless=True, timeout=4)
def second(ctx) -> None:
    pass


hurried = sagas.saga("hurried", first | second)
