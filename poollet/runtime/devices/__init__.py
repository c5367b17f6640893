"""Drivers, which make what a volume or NIC needs on the host. `driver` says what one must do."""
