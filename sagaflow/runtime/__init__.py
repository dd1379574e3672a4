"""Runs sagas on Celery: tasks, attempts, leases, wake-ups and the sweeper."""
