"""The libvirt runtime.

`service` validates, admits and commits what is asked for to `store`. `reconciler` then observes
libvirt, has `plan` choose the next step, and has `steps` carry it out.
"""
