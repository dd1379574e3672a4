"""A run's log as people and actions read it."""
