"""Networks' numbers, and the Prefixes that give NICs their addresses."""
