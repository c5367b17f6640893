"""One file for each volume driver, and their helpers."""
