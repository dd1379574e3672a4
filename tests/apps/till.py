"""A service that only publishes."""

from sagaflow import Sagaflow
from tests.support.host import make_celery

celery = make_celery("till")
celery.conf.task_default_queue = "till"
sagas = Sagaflow(celery)
