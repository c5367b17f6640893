"""poollet turns Kubernetes Machines into libvirt VMs.

The names in `__all__` are its public API (docs/embedding.md). Every module is private.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from iri.base.errors import Fatal
    from iri.client import GrpcRuntime
    from iri.service import RuntimeService
    from poollet.kube.connect import connect
    from poollet.machine.diff import find_new_iri_network_interfaces, find_new_iri_volumes
    from poollet.machine.reconciler import MachineReconciler
    from poollet.machine.scope import machine_runs_in_machine_pool
    from poollet.options import AgentOptions
    from poollet.pool.init import MachinePoolInit
    from poollet.pool.reconciler import MachinePoolReconciler

__all__ = [
    "AgentOptions",
    "Fatal",
    "GrpcRuntime",
    "MachinePoolInit",
    "MachinePoolReconciler",
    "MachineReconciler",
    "RuntimeService",
    "connect",
    "find_new_iri_network_interfaces",
    "find_new_iri_volumes",
    "machine_runs_in_machine_pool",
]

# Imported on first use, so that `poollet --help` need not load Kubernetes and gRPC.
_HOMES = {
    "AgentOptions": "poollet.options",
    "Fatal": "iri.base.errors",
    "GrpcRuntime": "iri.client",
    "MachinePoolInit": "poollet.pool.init",
    "MachinePoolReconciler": "poollet.pool.reconciler",
    "MachineReconciler": "poollet.machine.reconciler",
    "RuntimeService": "iri.service",
    "connect": "poollet.kube.connect",
    "find_new_iri_network_interfaces": "poollet.machine.diff",
    "find_new_iri_volumes": "poollet.machine.diff",
    "machine_runs_in_machine_pool": "poollet.machine.scope",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'poollet' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
