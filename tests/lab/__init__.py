"""Real parts, for tests and benchmarks: an API server, libvirt, a registry, Ceph and guests."""
