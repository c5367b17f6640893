"""What `launch` and its kin do. They make and edit ordinary objects, and need no libvirt.

`session` is the connection to the API, and `subresources` is the one to a Machine's host.
"""
