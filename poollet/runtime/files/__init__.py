"""Reads single files from the disks of a snapshot or a backup, by libguestfs."""
