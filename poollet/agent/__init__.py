"""The agent: from Kubernetes objects to IRI calls, and back. It knows nothing of libvirt."""
