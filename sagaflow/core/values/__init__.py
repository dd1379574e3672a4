"""Turns inputs, results and payloads into stored text, and back."""
