"""The kinds of networks, addresses and DNS."""
