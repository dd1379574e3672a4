"""Stands for revision 0006 of the sagaflow schema, and adds the admin's new permissions."""

from django.db import migrations, models

_PAGE = {"base_manager_name": "objects", "default_permissions": ("view",), "managed": False}
_OF_RUNS = (
    ("cancel_run", "Can cancel run"),
    ("recover_run", "Can make recovery moves on run"),
    ("view_values", "Can view the input, items and results of run"),
)
_OF_PROVIDERS = (("pause_provider", "Can pause and resume provider"),)


class Migration(migrations.Migration):
    dependencies = (("sagaflow", "0005_waiting"),)
    operations = (
        migrations.AlterModelOptions("Run", {**_PAGE, "permissions": _OF_RUNS}),
        migrations.CreateModel(
            "Provider",
            [("id", models.TextField(primary_key=True, serialize=False))],
            {**_PAGE, "abstract": False, "permissions": _OF_PROVIDERS},
        ),
    )
