"""The other hosts: the WireGuard mesh between them, and what the runtime must know of them."""
