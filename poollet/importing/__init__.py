"""Brings a whole VM from another hypervisor. It runs as root, on the host that gets the VM."""
