"""What every program stands on: the work queue, errors, retries, tasks and files.

Nothing here knows of VMs or of Kubernetes.
"""
