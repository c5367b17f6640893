"""Moves VMs between hosts. `calls` takes the calls, and `sender` and `receiver` do the work.

Whatever interrupts those two leaves a stage in the record, from which `reconcile.plan` goes on.
Only `calls` and `parts` are imported on a host that has never migrated.
"""
