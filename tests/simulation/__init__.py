"""The real agent and runtime in one process, on a simulated clock, API server and libvirt."""
