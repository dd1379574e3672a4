"""The larger jobs behind the operator's interface: checks, metrics, events and the runbook."""
