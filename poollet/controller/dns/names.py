"""Publishes the addresses of Running Machines under the name in an annotation."""

import hashlib
from collections.abc import Iterable

from msgspec.structs import replace

from poollet.api.compute import UNKNOWN, Machine
from poollet.api.fleets import MachineDeployment, MachineGroup, MachineSet
from poollet.api.meta import Key, Object, ObjectMeta
from poollet.api.networks.dns import DNS_NAME_ANNOTATION, DNSRecord, RecordSpec
from poollet.api.networks.networking import NetworkInterface
from poollet.controller.dns.values import plain_name
from poollet.controller.fleets.owners import Owners
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.indexes import by_owner
from poollet.controller.framework.parents import Outcome, Parents
from poollet.kube.client import Scope


class Names:
    """The controller that makes DNSRecords for Machines and fleets."""

    def __init__(self, cluster: Cluster) -> None:
        records: dict[type[Object], Scope] = {DNSRecord: Scope()}
        self._owners = cluster.shared(Owners)
        self._sets_of = cluster.index(MachineSet, by_owner)
        self._machines = cluster.watch(Machine)
        self._nics = cluster.watch(NetworkInterface)
        machines = Parents(cluster, "machine-name", Machine, records, self._of_machine).controller
        machines.watches(NetworkInterface, lambda nic: [each.key for each in self._holder_of(nic)])
        groups = Parents(cluster, "group-name", MachineGroup, records, self._of_group).controller
        deployments = Parents(
            cluster, "deployment-name", MachineDeployment, records, self._of_deployment
        ).controller.owns(MachineSet)
        for fleets in (groups, deployments):
            fleets.watches(Machine, lambda machine: self._fleets_of([machine]))
            fleets.watches(NetworkInterface, lambda nic: self._fleets_of(self._holder_of(nic)))

    async def _of_machine(self, machine: Machine, made: list[DNSRecord]) -> Outcome:
        return self._records(machine, [machine], made)

    async def _of_deployment(self, deployment: MachineDeployment, made: list[DNSRecord]) -> Outcome:
        sets = self._sets_of[deployment.uid]
        machines = (machine for each in sets for machine in self._owners.machines_of(each))
        return self._records(deployment, machines, made)

    async def _of_group(self, group: MachineGroup, made: list[DNSRecord]) -> Outcome:
        return self._records(group, self._owners.machines_of(group), made)

    def _records(
        self, parent: Object, machines: Iterable[Machine], made: list[DNSRecord]
    ) -> Outcome:
        text = parent.metadata.annotations.get(DNS_NAME_ANNOTATION)
        if not text:
            return Outcome()
        try:
            name = plain_name(text)
        except ValueError as error:
            return Outcome(made, problems=[f"{DNS_NAME_ANNOTATION}: {error}"])
        addresses = sorted({address for each in machines for address in self._addresses(each)})
        own = hashlib.sha256(f"{parent.uid} {name}".encode()).hexdigest()[:6]
        records = []
        for kind in ("A", "AAAA"):
            values = [each for each in addresses if (":" in each) == (kind == "AAAA")]
            metadata = ObjectMeta(name=f"{parent.name[:200].rstrip('.-')}-{own}-{kind.lower()}")
            new = DNSRecord(metadata=metadata, spec=RecordSpec(name=name, type=kind, values=values))
            record = next((each for each in made if each.name == new.name), new)
            if values or record.uid:  # while nothing runs, the name is not to pass to another
                records.append(replace(record, spec=replace(record.spec, values=values)))
        reported = (c.message for r in records for c in r.status.conditions if c.status == "False")
        return Outcome(records, problems=[f"{name} is not published: {why}" for why in reported])

    def _addresses(self, machine: Machine) -> Iterable[str]:
        # A silent host's guests may well run on, so their names stay.
        if machine.status.state in ("Running", UNKNOWN) and not machine.deleting:
            for entry in machine.status.network_interfaces:
                nic = self._nics.get(machine.neighbour(entry.ref.name))
                if nic and entry.state == "Attached":
                    yield from nic.status.ips or (s.value for s in nic.spec.ips or () if s.value)

    def _holder_of(self, nic: NetworkInterface) -> list[Machine]:
        machine = self._machines.get(nic.neighbour(nic.claim.name)) if nic.claim else None
        return [machine] if machine else []

    def _fleets_of(self, machines: list[Machine]) -> list[Key]:
        return [fleet.key for fleet in map(self._owners.outermost_of, machines) if fleet]
