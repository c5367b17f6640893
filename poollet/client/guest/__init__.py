"""Reaching a guest: its console, screen, log and ports."""
