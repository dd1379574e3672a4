"""sagaflow for Django: add this to INSTALLED_APPS, and declare steps on `sagas` in a sagas.py."""

from sagaflow.contrib.django.project import DjangoSagaflow

sagas = DjangoSagaflow()

__all__ = ["sagas"]
