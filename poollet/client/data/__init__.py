"""Snapshots, backups, restores, clones, exports and the trash."""
