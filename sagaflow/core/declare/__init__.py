"""What a program declares: steps, compensations, flows and sagas."""
