"""Has `manage.py migrate` and the test runner look after the schema."""

from django.apps import AppConfig
from django.db.models.signals import post_migrate, pre_migrate

from sagaflow.contrib.django import schema


class GuardConfig(AppConfig):
    """The guard as a Django app."""

    name = "sagaflow.contrib.django.guard"
    label = "sagaflow_guard"

    def ready(self) -> None:
        pre_migrate.connect(schema.upgrade, sender=self)
        post_migrate.connect(schema.erase_between_tests, sender=self)
