"""From a class's resources to the extension's message for a VM's hardware, and back."""

from collections.abc import Mapping

from iri.resources import GPU
from iri.v1alpha1.extension_pb2 import Hardware


def hardware_of(resources: Mapping[str, int]) -> Hardware:
    return Hardware(
        cpus=resources.get("cpu", 0),
        memory_bytes=resources.get("memory", 0),
        gpus=resources.get(GPU, 0),
    )


def resources_of(hardware: Hardware) -> dict[str, int]:
    return {"cpu": hardware.cpus, "memory": hardware.memory_bytes, GPU: hardware.gpus}
