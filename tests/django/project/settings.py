import json
import os

from psycopg.conninfo import conninfo_to_dict

_url = conninfo_to_dict(os.environ["DATABASE_URL"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _url["dbname"],
        "USER": _url["user"],
        "HOST": _url["host"],
        "PORT": _url["port"],
        "ATOMIC_REQUESTS": True,
        **json.loads(os.environ.get("TEST_DATABASE", "{}")),
    },
    "archive": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["TEST_ARCHIVE"]},
}
# The same database, but another connection and so another transaction.
DATABASES["other"] = {
    **DATABASES["default"],
    "ATOMIC_REQUESTS": "TEST_BOTH_ATOMIC" in os.environ,
    "TEST": {"NAME": f"test_{_url['dbname']}_other"},
}
if "TEST_SECOND_ALIAS" in os.environ:
    DATABASES["log"] = {**DATABASES["default"], "ATOMIC_REQUESTS": False}
SAGAFLOW = {
    "CELERY_APP": "tests.django.project.celery.celery",
    "LEASE": 5,
    **json.loads(os.environ.get("TEST_SAGAFLOW", "{}")),
}
CELERY_BROKER_URL = os.environ["CELERY_BROKER_URL"]

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["127.0.0.1"]
INSTALLED_APPS = [
    *(
        f"django.contrib.{name}"
        for name in ("admin", "auth", "contenttypes", "messages", "sessions", "staticfiles")
    ),
    "sagaflow.contrib.django",
    "tests.django.project",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
ROOT_URLCONF = "tests.django.project.urls"
STATIC_URL = "static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DEBUG = True
