"""Calls the user's function within its time limit, and ends what it has started."""
