"""Turning what was fetched into a checked disk."""
