"""The runtime: from IRI calls to libvirt domains. It knows nothing of Kubernetes.

`libvirt_runtime` takes a call, and commits what it asks for to the store. `reconcile.loop` then
makes libvirt match the store. `daemon` puts the parts together.
"""
