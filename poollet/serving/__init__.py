"""What every daemon serves over HTTP: health and metrics, with TLS and the check of callers."""
