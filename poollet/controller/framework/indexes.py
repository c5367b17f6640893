"""The indexes that several controllers use. Each gives the terms that an object is found by."""

from typing import Any

from poollet.api.compute import Machine
from poollet.api.meta import Key, Object


def by_namespace(subject: Object) -> list[str]:
    return [subject.metadata.namespace]


def by_owner(child: Object) -> list[str]:
    """By the UID of its controller."""
    return [child.controller.uid] if child.controller else []


def by_pool(machine: Machine) -> list[str]:
    return [machine.pool]


def by_machine(subject: Any) -> list[Key]:
    """A snapshot or an operation, by its Machine's key."""
    return [subject.machine_key]


def open_by_machine(operation: Any) -> list[Key]:
    """The same, for as long as it has not ended."""
    return [] if operation.is_over else [operation.machine_key]


def by_network(member: Any) -> list[Key]:
    return [member.network_key]
