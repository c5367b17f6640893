"""IRI, the runtime interface: its messages, a client, and a runtime for libvirt."""
