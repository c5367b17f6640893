"""Snapshots and their layers. `calls` records a request, `plan` orders it, and `steps` does it."""
