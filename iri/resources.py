"""The names of a class's resources."""

from collections.abc import Mapping

GPU = "nvidia.com/gpu"
# Capabilities of a class that say how its VM runs. Any other but cpu and memory counts devices.
DEDICATED_CORES = "poollet.dev/dedicated-cores"  # 1 or 0
ONE_NUMA_NODE = "poollet.dev/one-numa-node"  # 1 or 0
DISK_IOPS = "poollet.dev/disk-iops"  # of each local disk
NIC_RATE = "poollet.dev/nic-rate"  # of each NIC, each way, in bits a second
SETTINGS = (DEDICATED_CORES, ONE_NUMA_NODE, DISK_IOPS, NIC_RATE)


def devices_in(resources: Mapping[str, int]) -> dict[str, int]:
    others = ("cpu", "memory", *SETTINGS)
    return {name: count for name, count in resources.items() if count and name not in others}
