"""Speaking to the Kubernetes API: the client, informers, writes, events and Leases."""
