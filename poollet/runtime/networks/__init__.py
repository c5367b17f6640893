"""The host's networks, which NICs share: bridges with their DHCP, and tunnels to other hosts.

Each is a `HostNetwork`, which `host_networks` reconciles.
"""
