"""The limits in a ResourceQuota that hold for Machines. Kubernetes counts them only for pods."""

from poollet.api.core import ResourceQuota

CPU = "requests.cpu"
MEMORY = "requests.memory"
STORAGE = "requests.storage"
# By each name that a quota may give it, the resource that is meant.
LIMITED = {CPU: CPU, "cpu": CPU, MEMORY: MEMORY, "memory": MEMORY, STORAGE: STORAGE}
QUOTA_WEBHOOK = "poollet-quotas"
# An annotation, with what Machines may still take though their specs no longer say so.
FORMER_SIZES = "poollet.dev/former-sizes"
USED = "poollet.dev/used"  # an annotation, which the controller writes once the quota holds


class IronCoreQuota(ResourceQuota):
    """Under IronCore, whose API server holds Machines to it."""

    API_VERSION = "core.ironcore.dev/v1alpha1"
    KIND = "ResourceQuota"
