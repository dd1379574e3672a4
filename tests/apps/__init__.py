"""Saga apps that a test and its workers both import."""
