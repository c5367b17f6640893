"""Copies snapshots to a restic repository and back, beside the loop. Start at `calls`."""
