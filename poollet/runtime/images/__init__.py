"""OCI images: pulled or imported, checked, and kept in the cache that disks rest on."""
