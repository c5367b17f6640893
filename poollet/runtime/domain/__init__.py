"""A domain's XML in both directions, and its cloud-init seed. Pure: nothing here does I/O."""
