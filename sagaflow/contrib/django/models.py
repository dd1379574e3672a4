"""Names for the admin's pages and permissions. Runs are read with `sagas.get`, not the ORM."""

from typing import Any

from django.db import models


class _NoRows(models.Manager[Any]):
    """A manager in which dumpdata, and whatever else visits every model, finds nothing to read."""

    def get_queryset(self) -> models.QuerySet[Any]:
        return super().get_queryset().none()


class _Page(models.Model):
    """A model with no table."""

    id: "models.TextField[str, str]" = models.TextField(primary_key=True)
    objects = _NoRows()

    class Meta:
        abstract = True
        managed = False
        base_manager_name = "objects"
        default_permissions = ("view",)


class Run(_Page):
    """The name of the admin's pages of runs, and of the permissions to make moves."""

    class Meta(_Page.Meta):
        permissions = (
            ("cancel_run", "Can cancel run"),
            ("recover_run", "Can make recovery moves on run"),
            ("view_values", "Can view the input, items and results of run"),
        )


class DeadLetter(_Page):
    """The name of the admin's list of dead letters."""


class Provider(_Page):
    """The name of the admin's list of providers, and of the permission to pause and resume them."""

    class Meta(_Page.Meta):
        permissions = (("pause_provider", "Can pause and resume provider"),)
