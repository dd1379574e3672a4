"""Celery in production: CELERY_CONFIG_MODULE=celeryconfig, with this directory on PYTHONPATH.

Sagas are correct on Celery's defaults too. The broker comes from CELERY_BROKER_URL.
"""

# Celery's default is to exit after 100 tries, and the worker's sweeper would go with it.
broker_connection_max_retries = None
broker_connection_retry_on_startup = True

# A step may be slow, and a wake-up reserved behind it could have gone to an idle worker.
worker_prefetch_multiplier = 1

# Celery's default, a process for each of the host's CPUs, makes connections hard to budget.
worker_concurrency = 4
