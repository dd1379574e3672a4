"""Charge, refund and verify with Stripe."""
