"""The environment that a test hands to the programs that it starts."""

import os


def without_settings(*prefixes):
    """A developer's own settings must not point a test at their servers."""
    settings = ("SAGAFLOW_", "CELERY_", *prefixes)
    return {name: value for name, value in os.environ.items() if not name.startswith(settings)}
