"""The web console. It reads through `client`, and changes nothing but by running a command."""
