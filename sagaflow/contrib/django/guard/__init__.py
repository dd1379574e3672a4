"""The receiver's guard for Django. As an app, it creates the schema and asks for no Celery app."""

from sagaflow.contrib.django.guard.views import Guard, Orm, orm

__all__ = ["Guard", "Orm", "orm"]
