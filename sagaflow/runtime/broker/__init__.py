"""Connections to Celery's broker, and all use of Celery's, kombu's and redis-py's internals."""
