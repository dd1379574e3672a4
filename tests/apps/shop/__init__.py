"""The shop that most tests run. Durations are short, and attempts few, to keep them quick."""

from tests.apps.shop import doubt, hazards, orders, parking, routing, stock
from tests.apps.shop.app import celery, sagas

__all__ = ["celery", "doubt", "hazards", "orders", "parking", "routing", "sagas", "stock"]
