"""One file for each network plug-in."""
