"""Generated from proto/ by `./dev stubs`."""
