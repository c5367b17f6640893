"""`./dev bench`: poollet against libvirt alone, on the parts of tests/lab."""
