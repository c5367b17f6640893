"""Ceph, by its own programs. The runtime attaches its images, and the controller makes them."""
