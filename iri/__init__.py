"""IRI, the interface between an agent and a runtime, with poollet's extension to it.

Only the interface belongs here: its messages, `RuntimeService`, and that over gRPC. Of poollet,
it imports `poollet.base` alone.
"""
