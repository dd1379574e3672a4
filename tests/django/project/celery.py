import os

from celery import Celery

celery = Celery("project")
celery.config_from_object("django.conf:settings", namespace="CELERY")
if "TEST_REUSE" in os.environ:
    celery.conf.CELERY_DB_REUSE_MAX = 10_000
