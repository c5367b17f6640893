"""The commands that act on Machines."""
