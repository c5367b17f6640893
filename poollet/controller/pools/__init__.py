"""A pool's life as the cluster sees it: its certificate, its silence, and its taints."""
