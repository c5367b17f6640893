"""Moves VMs between hosts. `migrations` takes the calls, and `sender` and `receiver` do the work.

Whatever interrupts those two leaves a stage in the record, from which `reconcile.plan` goes on.
Only `migrations` and `parts` are imported on a host that has never migrated.
"""
