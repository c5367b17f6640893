"""Builds the packages for Debian."""
