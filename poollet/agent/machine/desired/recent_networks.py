"""Spares a second read of a Machine's Networks while the runtime acts on the first."""

import asyncio

from poollet.agent.machine.desired.inputs import Inputs
from poollet.api.compute import Machine
from poollet.api.networks.networking import Network

_KEPT_FOR = 1.0  # seconds


class RecentNetworks:
    """They are kept for one version of the Machine, so its next status brings a fresh read."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, str], Inputs] = {}

    def of(self, machine: Machine) -> Inputs:
        return self._kept.get(_version(machine), {})

    def keep(self, machine: Machine, inputs: Inputs) -> None:
        networks = {need: found for need, found in inputs.items() if need.kind is Network}
        version = _version(machine)
        if networks and version not in self._kept:
            self._kept[version] = networks
            asyncio.get_running_loop().call_later(_KEPT_FOR, self._kept.pop, version)


def _version(machine: Machine) -> tuple[str, str]:
    return machine.uid, machine.metadata.resource_version
