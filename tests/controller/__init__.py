"""`poollet controller`, against a real API server."""
