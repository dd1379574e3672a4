"""What a Sagaflow is bound to, and the one writer of runs."""
