"""Images: pulled or imported, converted, checked, and kept in the cache that disks rest on."""
