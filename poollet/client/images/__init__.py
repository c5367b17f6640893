"""Images by name: aliases, and those that were imported."""
