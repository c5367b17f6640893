"""Generates the manual's reference pages from the code. `./dev docs` writes them."""
