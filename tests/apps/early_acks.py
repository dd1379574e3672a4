"""The shop, with minutes of patience for an unacknowledged message cut to a second."""

import os

from sagaflow.runtime.broker import consumer_internals
from tests.apps.shop import celery, orders, sagas

__all__ = ["celery", "orders", "sagas"]

if "TEST_WORKER" in os.environ:
    consumer_internals._LONGEST_UNACKNOWLEDGED = 1
