"""Runs the manual's code blocks as they are written, with only addresses changed."""
