"""What the four services share: the payload of their events, and how each is set up."""

from dataclasses import dataclass
from decimal import Decimal

from celery import Celery

from sagaflow import Sagaflow


@dataclass
class Order:
    id: str
    sku: str
    total: Decimal


def service(name: str) -> tuple[Celery, Sagaflow]:
    """The URLs come from CELERY_BROKER_URL, SAGAFLOW_DATABASE_URL and SAGAFLOW_EVENT_URL."""
    celery = Celery(name)
    celery.conf.task_default_queue = name  # They share a broker, but not their tasks.
    return celery, Sagaflow(celery, event_source=name)
