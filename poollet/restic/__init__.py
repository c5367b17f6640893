"""Repositories of restic, by its own program. It works with 0.14 and later."""
