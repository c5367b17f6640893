"""From a source's VM to the objects of its Machine. It changes nothing."""

import re
from collections.abc import Mapping

from iri import keys
from poollet.api import compute, profiles
from poollet.api.compute import NETWORKS, Machine, MachinePool, NicEntry
from poollet.api.meta import Key, Object, Ref, metadata_of
from poollet.api.networks.networking import Network, NetworkInterfaceSpec
from poollet.api.operations.restores import IMPORTED_FROM
from poollet.api.profiles import PROFILE, MachineProfile, ProfileSpec
from poollet.api.quantity import exactly
from poollet.base.errors import Fatal
from poollet.base.text import nearest
from poollet.client.launching import networks
from poollet.client.launching.classes import class_with
from poollet.client.launching.plan import Plan, disk_entry, random_letters
from poollet.client.session import Session
from poollet.importing.source import SourceDisk, SourceNic, SourceVm
from poollet.kube.client import Scope, named

_MIB = 1 << 20


def name_from(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")[:63].rstrip("-")


def disk_names(vm: SourceVm) -> dict[str, SourceDisk]:
    """By their names in the Machine. Those that it boots from come first."""
    in_order = sorted(vm.disks, key=lambda each: (not each.boot_order, each.boot_order))
    return {f"disk{number}" if number else "root": each for number, each in enumerate(in_order)}


def nic_names(vm: SourceVm) -> dict[str, SourceNic]:
    return {f"eth{number}": each for number, each in enumerate(vm.nics)}


async def plan_import(
    session: Session,
    vm: SourceVm,
    key: Key,
    pool: MachinePool,
    mapping: Mapping[str, str],
    *,
    secure_boot: bool,
) -> Plan:
    """`mapping` has the user's Network for each of the source's bridges or networks."""
    if pool.architecture != vm.architecture:
        raise Fatal(f"it is for {vm.architecture}, and this host is {pool.architecture}")
    identity = [each for each in (vm.smbios_uuid, *(nic.mac for nic in vm.nics)) if each]
    await _require_no_twin(session, identity)
    memory = exactly(-(-vm.memory // _MIB) * _MIB)
    machine_class = await class_with(session, {"cpu": vm.cpus, "memory": memory})
    shared: list[Object] = [] if machine_class.uid else [machine_class]
    known = [name for nic in vm.nics for name in (nic.network, nic.lan)]
    for unknown in mapping.keys() - known:
        raise Fatal(f"--network {unknown}: none of its NICs is on that{nearest(unknown, known)}")
    nics = [
        await _nic(session, name, nic, mapping, key.namespace, pool, shared)
        for name, nic in nic_names(vm).items()
    ]
    disks = disk_names(vm)
    spec = ProfileSpec(
        firmware="UEFI" if vm.is_uefi else "BIOS",
        secure_boot=secure_boot,
        tpm=vm.has_tpm,
        screen=vm.has_screen,
        guest_agent=vm.has_guest_agent,
        boot_order=[name for name, disk in disks.items() if disk.boot_order] or ["root"],
        disks=[
            profiles.DiskSettings(name=n, bus=d.bus) for n, d in disks.items() if d.bus != "virtio"
        ],
        nic_model="virtio" if all(each.is_virtio for each in vm.nics) else "e1000e",
    )
    own_key = Key(key.namespace, f"{key.name}-{random_letters()}")
    annotations = {PROFILE: own_key.name, IMPORTED_FROM: ",".join(identity)}
    machine = Machine(
        metadata=named(key, annotations=annotations),
        spec=compute.MachineSpec(
            machine_class_ref=Ref(name=machine_class.name),
            machine_pool_ref=Ref(name=pool.name),
            power="Off",
            network_interfaces=nics,
            volumes=[disk_entry(name, exactly(disk.size)) for name, disk in disks.items()],
        ),
    )
    return Plan(shared, [MachineProfile(metadata=named(own_key), spec=spec)], machine)


async def _require_no_twin(session: Session, identity: list[str]) -> None:
    for other in (await session.kube.list(metadata_of(Machine)))[0]:
        theirs = other.metadata.annotations.get(IMPORTED_FROM, "").split(",")
        if shared := [each for each in identity if each in theirs]:
            raise Fatal(
                f"Machine {other.key} was imported with {shared[0]} already: "
                "`poollet clone` gives a copy an identity of its own"
            )


async def _nic(
    session: Session,
    name: str,
    nic: SourceNic,
    mapping: Mapping[str, str],
    namespace: str,
    pool: MachinePool,
    shared: list[Object],
) -> NicEntry:
    """On a LAN it gets no address of ours, since the guest knows its own."""
    lan = nic.lan
    present, _ = await session.kube.list(Network, Scope(namespace))
    by_name = {each.name: each for each in (*present, *shared) if isinstance(each, Network)}
    chosen = mapping.get(lan) or mapping.get(nic.network)
    if not (chosen or nic.is_bridge):
        chosen = networks.DEFAULT
    same = (
        each.name for each in by_name.values() if keys.lan_name(each.metadata.annotations) == lan
    )
    chosen = chosen or next(same, "")
    if not chosen:
        by_name[chosen := name_from(lan)] = _new_lan(nic, namespace, pool, by_name)
        shared.append(by_name[chosen])
    if chosen in by_name and keys.lan_name(by_name[chosen].metadata.annotations):
        return networks.nic_entry(name, NetworkInterfaceSpec(network_ref=Ref(name=chosen)))
    return await networks.nic_making_default(session, Key(namespace, chosen), shared, name)


def _new_lan(
    nic: SourceNic, namespace: str, pool: MachinePool, others: Mapping[str, Network]
) -> Network:
    lan = nic.lan
    offered = pool.metadata.annotations.get(NETWORKS, "").split(",")
    if name_from(lan) in others:
        raise Fatal(f"the Network {name_from(lan)} is not on {lan}: give --network {lan}=NETWORK")
    if not keys.is_lan_open(offered, f"lan:{lan}", namespace):
        raise Fatal(
            f"it has a NIC on {lan}. If this host has that bridge, add "
            f'`open-lan: ["{lan}:{namespace}"]` to /etc/poollet/config.yaml and restart poollet. '
            f"Otherwise give --network {lan}=default, or another Network"
        )
    settings = {keys.PLUGIN: "lan", keys.LAN_BRIDGE: nic.network}
    if nic.vlan:
        settings[keys.LAN_VLAN] = nic.vlan
    return Network(metadata=named(Key(namespace, name_from(lan)), annotations=settings))
