"""A Django project that serves both the admin and the token console, on the same sagas."""
