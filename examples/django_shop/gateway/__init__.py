"""Stands in for a payment provider with a hosted page and a webhook. No money moves."""
