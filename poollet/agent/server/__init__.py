"""The pool's HTTPS server, which lets callers through to consoles, screens, ports and logs."""
