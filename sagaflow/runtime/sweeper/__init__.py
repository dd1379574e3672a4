"""The background process that keeps runs moving and delivers alerts."""
