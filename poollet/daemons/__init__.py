"""Each daemon's parts, put together."""
