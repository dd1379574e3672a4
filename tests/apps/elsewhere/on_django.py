import os
from functools import partial

import django
from django.conf import settings
from django.db import connections
from psycopg.conninfo import conninfo_to_dict

from tests.apps.elsewhere.cases import OTHER, SAME, SQLITE, declare
from tests.support.host import make_celery


def alias(url):
    parts = conninfo_to_dict(url)
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": parts["dbname"],
        **{name.upper(): parts[name] for name in ("user", "host", "port")},
    }


def on_alias(name, sql):
    with connections[name].cursor() as cursor:
        cursor.execute(sql)


del os.environ["SAGAFLOW_DATABASE_URL"]
celery = make_celery("elsewhere")
settings.configure(
    DATABASES={
        "default": alias(SAME),
        "same database": alias(SAME),
        "other database": alias(OTHER),
        "sqlite": {"ENGINE": "django.db.backends.sqlite3", "NAME": SQLITE},
    },
    INSTALLED_APPS=["sagaflow.contrib.django"],
    SAGAFLOW={"CELERY_APP": f"{__name__}.celery"},
)
django.setup()

from sagaflow.contrib.django import sagas  # noqa: E402

declare(
    sagas,
    lambda ctx, sql: on_alias("default", sql),
    {name: partial(on_alias, name) for name in ("same database", "other database", "sqlite")},
)
