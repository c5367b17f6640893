"""Each host's rights: its own role, its own Machines' Secrets, and none once it is revoked."""
