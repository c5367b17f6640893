"""The NICs and Volumes that are made for a Machine."""
