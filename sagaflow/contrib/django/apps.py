"""The Django app."""

from celery import signals
from django.apps import AppConfig
from django.core import checks
from django.core.signals import request_finished, request_started
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate, pre_migrate
from django.utils.module_loading import autodiscover_modules

from sagaflow.contrib.django import other_databases, sagas, schema, tenants
from sagaflow.contrib.django.checks import check_project
from sagaflow.contrib.django.project import project


class SagaflowConfig(AppConfig):
    """The app, which finds each sagas.py and connects to Django's and Celery's signals."""

    name = "sagaflow.contrib.django"
    label = "sagaflow"
    verbose_name = "Sagas"

    def ready(self) -> None:
        checks.register(check_project, "sagaflow")
        pre_migrate.connect(schema.upgrade, sender=self)
        post_migrate.connect(schema.register_subscriptions, sender=self)
        post_migrate.connect(schema.erase_between_tests, sender=self)
        request_started.connect(other_databases.request_began)
        request_finished.connect(other_databases.request_ended)
        connection_created.connect(project.on_connection)
        signals.worker_init.connect(project.register_tasks)
        if tenants.in_use() and tenants.CARRIED_AS not in project.catalog.carriers:
            sagas.carry(
                tenants.CARRIED_AS,
                capture=tenants.capture,
                restore=tenants.restore,
                identifies=True,
            )
        autodiscover_modules("sagas")
