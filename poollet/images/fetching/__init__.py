"""Getting an image's bytes from a registry, a URL or a file."""
