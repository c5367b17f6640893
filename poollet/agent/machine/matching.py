"""Which Machines are this agent's, and how their VMs are found."""

from collections.abc import Iterable, Mapping
from typing import Any

from iri import keys
from iri.v1alpha1 import machine_pb2 as iri
from poollet.api import conditions
from poollet.api.compute import MOVING, Machine
from poollet.api.meta import Key
from poollet.api.reasons import MachineReason
from poollet.options import AgentOptions

WATCH_FILTER = "common.ironcore.dev/watch-filter"
MANAGED_BY = "common.ironcore.dev/managed-by"
RECONCILE_REQUEST = "reconcile.common.ironcore.dev/requested-at"

_STATES = {
    iri.MACHINE_RUNNING: "Running",
    iri.MACHINE_SUSPENDED: "Shutdown",
    iri.MACHINE_STOPPED: "Shutdown",
    iri.MACHINE_TERMINATING: "Terminating",
    iri.MACHINE_TERMINATED: "Terminated",
}


def machine_runs_in_machine_pool(machine: Machine | Mapping[str, Any], pool_name: str) -> bool:
    """Whether the Machine, which may also be its manifest as a dict, is bound to the pool."""
    if isinstance(machine, Machine):
        return bool(machine.pool) and machine.pool == pool_name
    pool_ref = machine.get("spec", {}).get("machinePoolRef") or {}
    return bool(pool_ref.get("name") == pool_name)


def is_handled(machine: Machine, options: AgentOptions) -> bool:
    return (
        machine_runs_in_machine_pool(machine, options.pool_name)
        and options.watch_filter in ("", machine.metadata.labels.get(WATCH_FILTER))
        and MANAGED_BY not in machine.metadata.annotations
    )


def why_not_handled(machine: Machine, options: AgentOptions) -> str:
    if machine.pool != options.pool_name:
        return f"it is bound to pool {machine.pool}" if machine.pool else "it is bound to no pool"
    if MANAGED_BY in machine.metadata.annotations:
        return f"it is left alone, as it has the annotation {MANAGED_BY}"
    return f"it lacks the label {WATCH_FILTER}={options.watch_filter}"


def fenced_at(machine: Machine) -> str:
    """When the controller gave it to this pool from a fenced one, until it has its VM here."""
    moving = conditions.find(machine.status.conditions, MOVING)
    if moving and moving.reason == MachineReason.FENCED and machine.next_pool == machine.pool:
        return moving.last_transition_time or ""
    return ""


def name_labels(key: Key) -> dict[str, str]:
    return {keys.MACHINE_NAMESPACE: key.namespace, keys.MACHINE_NAME: key.name}


def key_in(labels: Mapping[str, str]) -> Key | None:
    """None for a VM that no agent made."""
    if keys.MACHINE_UID not in labels:
        return None
    return Key(labels.get(keys.MACHINE_NAMESPACE, ""), labels.get(keys.MACHINE_NAME, ""))


def machine_uid(vm: iri.Machine) -> str:
    return vm.metadata.labels.get(keys.MACHINE_UID, "")


def vms_of(machine: Machine, vms: Iterable[iri.Machine]) -> list[iri.Machine]:
    """The oldest first. There should be one at most."""
    own = (vm for vm in vms if machine_uid(vm) == machine.uid)
    return sorted(own, key=lambda vm: vm.metadata.created_at)


def state_of(vm: iri.Machine) -> str:
    return _STATES.get(vm.status.state, "Pending")
