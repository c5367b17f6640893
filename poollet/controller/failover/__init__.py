"""Switches a dead host off, brings its Machines back, and says beforehand if that would work."""
