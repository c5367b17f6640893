"""What the commands do. It makes objects and watches them, and needs no libvirt.

`session` is the connection to the API, and `guest.subresources` is the one to a Machine's host.
"""
