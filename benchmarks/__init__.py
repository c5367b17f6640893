"""`./dev bench`: poollet, libvirt alone and IronCore's pair, on the parts of tests/lab."""
