"""Sagas in a Flask application."""

from sagaflow.contrib.flask.extension import Sagaflow
from sagaflow.contrib.flask.joining import NotCommitted

__all__ = ["NotCommitted", "Sagaflow"]
