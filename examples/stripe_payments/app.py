import os

from celery import Celery

from sagaflow import Sagaflow

celery = Celery("payments", broker=os.environ["BROKER_URL"])
sagas = Sagaflow(celery)
