"""What `flask --app` and `celery -A` load."""

from .factory import create_app

app = create_app()
celery = app.extensions["celery"]
