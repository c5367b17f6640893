"""Brings a VM back to a snapshot or a backup. `calls` records that, and `steps` does it."""
