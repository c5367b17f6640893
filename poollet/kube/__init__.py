"""Speaking to Kubernetes: credentials, requests, watches, status, events and leases."""
