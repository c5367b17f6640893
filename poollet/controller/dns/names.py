"""Publishes the addresses of Running Machines under the name in an annotation."""

import hashlib
from collections.abc import Iterable

from msgspec.structs import replace

from poollet.api.compute import UNKNOWN, Machine
from poollet.api.dns import DNS_NAME_ANNOTATION, DNSRecord, RecordSpec
from poollet.api.fleets import MachineDeployment, MachineGroup, MachineSet
from poollet.api.meta import Key, Object, ObjectMeta
from poollet.api.networking import NetworkInterface
from poollet.controller.apply import Outcome, Parents, owner_uid
from poollet.controller.cluster import Cluster
from poollet.controller.dns.values import plain_name
from poollet.kube.client import Scope
from poollet.kube.informer import Change, Index


class Names:
    def __init__(self, cluster: Cluster) -> None:
        records: dict[type[Object], Scope] = {DNSRecord: Scope()}
        self._of_machines = Parents(cluster, "machine-name", Machine, records, self._of_machine)
        self._of_deployments = Parents(
            cluster, "deployment-name", MachineDeployment, records, self._of_deployment
        )
        self._of_groups = Parents(cluster, "group-name", MachineGroup, records, self._of_group)
        self._machines_of: Index[Machine] = Index(owner_uid)
        self._sets_of: Index[MachineSet] = Index(owner_uid)
        self._sets = cluster.watch(MachineSet, self._set_changed)
        self._machines = cluster.watch(Machine, self._machine_changed)
        self._nics = cluster.watch(NetworkInterface, self._nic_changed)

    async def _of_machine(self, machine: Machine, made: list[DNSRecord]) -> Outcome:
        return self._records(machine, [machine], made)

    async def _of_deployment(self, deployment: MachineDeployment, made: list[DNSRecord]) -> Outcome:
        machines = (
            m for each in self._sets_of[deployment.uid] for m in self._machines_of[each.uid]
        )
        return self._records(deployment, machines, made)

    async def _of_group(self, group: MachineGroup, made: list[DNSRecord]) -> Outcome:
        return self._records(group, self._machines_of[group.uid], made)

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
        said = (c.message for r in records for c in r.status.conditions if c.status == "False")
        return Outcome(records, problems=[f"{name} is not published: {why}" for why in said])

    def _addresses(self, machine: Machine) -> Iterable[str]:
        # A silent host's guests may well run on, so their names stay.
        if machine.status.state in ("Running", UNKNOWN) and not machine.deleting:
            for entry in machine.status.network_interfaces:
                nic = self._nics.get(machine.neighbour(entry.ref.name))
                if nic and entry.state == "Attached":
                    yield from nic.status.ips or (s.value for s in nic.spec.ips or () if s.value)

    def _nic_changed(self, change: Change[NetworkInterface]) -> None:
        nic = change.subject
        if nic.claim and (machine := self._machines.get(nic.neighbour(nic.claim.name))):
            self._of_machines.wake(machine.key)
            self._wake_fleet_of(machine)

    def _machine_changed(self, change: Change[Machine]) -> None:
        self._machines_of.update(change)
        for machine in filter(None, (change.before, change.subject)):
            self._wake_fleet_of(machine)

    def _set_changed(self, change: Change[MachineSet]) -> None:
        self._sets_of.update(change)
        self._wake_deployment_of(change.subject)

    def _wake_fleet_of(self, machine: Machine) -> None:
        if machine.controller and machine.controller.kind == MachineGroup.kind_name():
            self._of_groups.wake(_owner_key(machine))
        else:
            self._wake_deployment_of(self._sets.get(_owner_key(machine)))

    def _wake_deployment_of(self, fleet: MachineSet | None) -> None:
        if fleet and fleet.controller:
            self._of_deployments.wake(_owner_key(fleet))


def _owner_key(subject: Object) -> Key:
    return subject.neighbour(subject.controller.name if subject.controller else "")
