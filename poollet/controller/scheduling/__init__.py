"""Binds each Machine that has no pool to one."""
