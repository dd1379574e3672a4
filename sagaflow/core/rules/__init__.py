"""The guarantees: what a run's log proves, and what may be done next."""
