"""What runs inside `celery worker`. Start at loop.py."""
