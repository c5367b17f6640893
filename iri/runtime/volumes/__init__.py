"""One file for each volume driver."""
