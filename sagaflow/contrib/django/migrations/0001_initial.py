"""The schema itself is made by `schema.upgrade`.

Each revision of that schema has a migration here with its number, even an empty one, so that
`migrate --check` and `showmigrations` report it as pending.
"""

from django.db import migrations, models

_PAGE = {
    "abstract": False,
    "managed": False,
    "base_manager_name": "objects",
    "default_permissions": ("view",),
}
_PERMISSIONS = (
    ("cancel_run", "Can cancel run"),
    ("recover_run", "Can make recovery moves on run"),
)


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Run",
            [("id", models.TextField(primary_key=True, serialize=False))],
            {**_PAGE, "permissions": _PERMISSIONS},
        ),
        migrations.CreateModel(
            "DeadLetter", [("id", models.TextField(primary_key=True, serialize=False))], {**_PAGE}
        ),
    )
