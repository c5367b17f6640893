"""poollet turns Kubernetes Machines into libvirt VMs.

The names in `__all__` are its public API (docs/reference/embedding.md). Every module is private.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from iri.client import GrpcRuntime
    from iri.service import RuntimeService
    from poollet.agent.machine.desired.diff import (
        find_new_iri_network_interfaces,
        find_new_iri_volumes,
    )
    from poollet.agent.machine.matching import machine_runs_in_machine_pool
    from poollet.agent.machine.reconciler import MachineReconciler
    from poollet.agent.pool.init import MachinePoolInit
    from poollet.agent.pool.reconciler import MachinePoolReconciler
    from poollet.base.errors import Fatal
    from poollet.credentials.connect import connect
    from poollet.options import AgentOptions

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
    "Fatal": "poollet.base.errors",
    "GrpcRuntime": "iri.client",
    "MachinePoolInit": "poollet.agent.pool.init",
    "MachinePoolReconciler": "poollet.agent.pool.reconciler",
    "MachineReconciler": "poollet.agent.machine.reconciler",
    "RuntimeService": "iri.service",
    "connect": "poollet.credentials.connect",
    "find_new_iri_network_interfaces": "poollet.agent.machine.desired.diff",
    "find_new_iri_volumes": "poollet.agent.machine.desired.diff",
    "machine_runs_in_machine_pool": "poollet.agent.machine.matching",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'poollet' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
