"""A whole private host with a tiny guest, for `poollet demo` and its measurements."""
