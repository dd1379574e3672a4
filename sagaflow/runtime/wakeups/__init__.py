"""The messages that tell a worker to look at a run."""
