"""A Django project that tests run in subprocesses, so that its settings stay there."""
