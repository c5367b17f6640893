"""What the daemons serve over HTTP."""
