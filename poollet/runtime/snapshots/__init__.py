"""Snapshots and backups: the calls about them, their files, and restic.

What touches a guest is a step of the loop, in `reconcile`. Start at `calls`.
"""
