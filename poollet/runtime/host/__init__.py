"""What this host has, and where its files are."""
