"""What a host needs to work alone: an embedded control plane, and the demo."""
