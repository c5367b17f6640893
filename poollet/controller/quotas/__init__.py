"""Holds a namespace's Machines, Volumes and snapshots to its quotas of CPUs, memory and disk."""
