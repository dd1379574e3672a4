"""Connections and transactions, whatever the statement."""
