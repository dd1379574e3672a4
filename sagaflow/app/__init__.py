"""The objects that a program holds: Sagaflow, Saga and Run. And the operator's interface."""
