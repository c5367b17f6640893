"""Moving Machines between hosts, and taking hosts out of service."""
