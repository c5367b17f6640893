"""What the host gives the namespaces that are tenants', and what they keep on its disk."""
