"""Reads each hypervisor's description of a VM."""
