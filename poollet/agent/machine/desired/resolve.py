"""From a Machine and its inputs to what the runtime should have."""

import contextlib
import hashlib
import ipaddress
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from iri import keys
from iri.identity import NUMBERED
from iri.service import Refused
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.machine.desired import downward
from poollet.agent.machine.desired.inputs import (
    Inputs,
    Unreadable,
    is_claimed_elsewhere,
    is_namesake,
)
from poollet.agent.machine.desired.profile import message_of, misfit, profile_need
from poollet.agent.machine.matching import fenced_at
from poollet.agent.targets import target_message
from poollet.api import conditions
from poollet.api.compute import DEFAULT_IGNITION_KEY, Machine, NicEntry, SecretKey, VolumeEntry
from poollet.api.core import Secret
from poollet.api.devices import assign_devices
from poollet.api.meta import POOL_LABEL, Key, Need, Object, Ref
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.operations.restores import FETCHING, STARTS_FROM, MachineRestore
from poollet.api.profiles import MachineProfile
from poollet.api.quantity import whole
from poollet.api.reasons import MachineReason, VolumeReason
from poollet.api.snapshots import BackupTarget
from poollet.api.storage import Volume
from poollet.options import AgentOptions

# Annotations of a VM, which tell what it was made with.
FIRST_BOOT = "poollet.dev/first-boot"
WITHOUT_EFI_VARS = "poollet.dev/without-efi-vars"

_OF_NETWORKS = (keys.SUBNETS, *keys.NETWORK_SETTINGS)  # attributes that no NIC may set itself
T = TypeVar("T")
Found = TypeVar("Found", bound=Object)
Claimable = TypeVar("Claimable", NetworkInterface, Volume)


@dataclass
class Unknown(Exception):
    """Stands for a part of a Machine that can't be resolved now. Whatever the VM has stays."""

    why: str
    until: Need | None = None  # the object whose change may settle it
    reason: str = ""  # for the condition, if it is not the usual one


@dataclass(frozen=True)
class Desired:
    """What a Machine's VM should have.

    A device is wanted, unknown, or in neither mapping. Only the last is ever detached.
    """

    power: iri.Power
    labels: dict[str, str]
    annotations: dict[str, str]
    hostname: str
    ignition: bytes | Unknown
    volumes: dict[str, iri.Volume | Unknown]
    nics: dict[str, iri.NetworkInterface | Unknown]
    profile: extension.Profile | Unknown = field(default_factory=extension.Profile)
    restore: extension.Restore | Unknown | None = None
    nic_problems: dict[str, str] = field(default_factory=dict)  # as the controller has found them

    @property
    def unknowns(self) -> list[Unknown]:
        parts = [
            self.ignition,
            self.profile,
            self.restore,
            *self.volumes.values(),
            *self.nics.values(),
        ]
        return [part for part in parts if isinstance(part, Unknown)]

    @property
    def awaited(self) -> list[Need]:
        """The objects whose change may make an unknown part known."""
        return [unknown.until for unknown in self.unknowns if unknown.until]


def resolve(
    machine: Machine, inputs: Inputs, vm: iri.Machine | None, options: AgentOptions
) -> Desired:
    spec = machine.spec
    resolver = _Resolver(machine, inputs, options)
    attached = {volume.name: volume.device for volume in vm.spec.volumes} if vm else {}
    devices = assign_devices(spec.volumes, attached)
    return Desired(
        power=iri.POWER_OFF if spec.power == "Off" else iri.POWER_ON,
        labels=downward.labels(machine, "machine", options.machine_downward_api_label),
        annotations=resolver.annotations(vm),
        hostname=spec.guest_config.hostname if spec.guest_config else "",
        # A guest reads it once, so a VM that exists no longer needs the Secret.
        ignition=vm.spec.ignition_data if vm else _or_unknown(resolver.ignition),
        volumes={
            entry.name: _or_unknown(resolver.volume, entry, devices[entry.name])
            for entry in spec.volumes
        },
        nics={entry.name: _or_unknown(resolver.nic, entry) for entry in spec.network_interfaces},
        profile=_or_unknown(resolver.profile),
        restore=None if vm else _or_unknown(resolver.restore),
        nic_problems=resolver.nic_problems(),
    )


def first_boot_digest(machine: Machine) -> str:
    """Of the fields that are read only when the VM is made."""
    spec = machine.spec
    hostname = spec.guest_config.hostname if spec.guest_config else ""
    ref = spec.ignition_ref or SecretKey()
    fields = [hostname, ref.name, ref.key or DEFAULT_IGNITION_KEY, spec.efi_vars]
    return hashlib.sha256(msgspec.json.encode(fields)).hexdigest()[:16]


def _or_unknown(find: Callable[..., T], *arguments: object) -> T | Unknown:
    try:
        return find(*arguments)
    except Unknown as unknown:
        return unknown.with_traceback(None)


@dataclass(frozen=True)
class _Resolver:
    machine: Machine
    inputs: Inputs
    options: AgentOptions

    def annotations(self, vm: iri.Machine | None) -> dict[str, str]:
        claimed_nics = {}
        for entry in self.machine.spec.network_interfaces:
            with contextlib.suppress(Unknown):
                nic = self.claimed(NetworkInterface, entry)
                claimed_nics[entry.name] = {"name": nic.name, "uid": nic.uid}
        annotations = {
            keys.MACHINE_GENERATION: str(self.machine.metadata.generation),
            keys.VM_GENERATION: str(vm.metadata.generation if vm else 1),
            keys.PREFIX + "networkinterfacemapping": downward.compact(claimed_nics),
            **downward.downward(self.machine, self.options.machine_downward_api_annotation),
            FIRST_BOOT: first_boot_digest(self.machine),
        }
        for made_with in (FIRST_BOOT, WITHOUT_EFI_VARS, keys.TAKES_OVER):
            if vm and made_with in vm.metadata.annotations:
                annotations[made_with] = vm.metadata.annotations[made_with]
        for reported in (keys.INHERITS_DISKS, keys.BLOCKLISTS):
            if reported in self.machine.metadata.annotations:
                annotations[reported] = self.machine.metadata.annotations[reported]
        if moment := fenced_at(self.machine):
            annotations[keys.TAKES_OVER] = moment
        return annotations

    def ignition(self) -> bytes:
        ref = self.machine.spec.ignition_ref
        if not ref:
            return b""
        secret = self._get(Secret, ref.name)
        key = ref.key or DEFAULT_IGNITION_KEY
        if key not in secret.data:
            raise _until(secret, f'has no key "{key}"')
        return secret.data[key]

    def profile(self) -> extension.Profile:
        need = profile_need(self.machine)
        if not need:
            return extension.Profile()
        profile = self._get(MachineProfile, need.key.name)
        if why := misfit(profile, self.machine):
            raise _until(profile, why)
        return message_of(profile)

    def restore(self) -> extension.Restore | None:
        name = self.machine.metadata.annotations.get(STARTS_FROM)
        if not name:
            return None
        restore = self._get(MachineRestore, name)
        status = restore.status
        if status.machine_uid not in ("", self.machine.uid):
            raise _until(restore, "is of another Machine")
        if status.phase != FETCHING or status.cancelled:
            raise _until(restore, f"says: {status.ready.message}")
        backup = restore.spec.backup
        target = self._target(backup.target_ref.name) if backup else None
        return extension.Restore(
            id=restore.uid,
            snapshot_id=status.host.snapshot_id,
            target=target,
            keeps_tpm=restore.spec.keep_tpm,
            source_namespace=restore.spec.snapshot_namespace,
            is_import=bool(restore.spec.import_id),
        )

    def volume(self, entry: VolumeEntry, device: str) -> iri.Volume:
        if entry.volume_ref or entry.ephemeral:
            connection = self._connection(self.claimed(Volume, entry))
            return iri.Volume(name=entry.name, device=device, connection=connection)
        disk = entry.local_disk or entry.empty_disk
        if not disk:
            raise Unknown("it has no source that this poollet knows")
        image = entry.local_disk.image if entry.local_disk else ""
        local = iri.LocalDisk(
            size_bytes=_size(disk.size_limit or 0), image={"image": image} if image else None
        )
        return iri.Volume(name=entry.name, device=device, local_disk=local)

    def nic(self, entry: NicEntry) -> iri.NetworkInterface:
        nic = self.claimed(NetworkInterface, entry)
        options = self.options
        network = self._get(Network, nic.spec.network_ref.name)
        _refuse_what_nothing_serves(nic, network)
        ips = [self._address(nic, index) for index in range(len(nic.spec.ips or ()))]
        subnets = network.metadata.annotations.get(keys.SUBNETS, self._parents(nic, ips))
        settings = network.metadata.annotations
        attributes = {
            **{key: text for key, text in nic.spec.attributes.items() if key not in _OF_NETWORKS},
            **{key: settings[key] for key in keys.NETWORK_SETTINGS if key in settings},
            **({keys.SUBNETS: subnets} if subnets else {}),
            **downward.attributes(
                nic, "NIC", options.nic_downward_api_label, options.nic_downward_api_annotation
            ),
            **downward.attributes(
                network,
                "Network",
                options.network_downward_api_label,
                options.network_downward_api_annotation,
            ),
        }
        return iri.NetworkInterface(
            name=entry.name,
            network_id=network.spec.provider_id,
            ips=ips,
            attributes=attributes,
        )

    def nic_problems(self) -> dict[str, str]:
        problems = {}
        for entry in self.machine.spec.network_interfaces:
            with contextlib.suppress(Unknown):
                nic = self.claimed(NetworkInterface, entry)
                ready = conditions.find(nic.status.conditions, keys.READY)
                if ready and ready.status == "False":
                    problems[entry.name] = ready.message
        return problems

    def claimed(self, kind: type[Claimable], entry: NicEntry | VolumeEntry) -> Claimable:
        subject = self._get(kind, self.machine.object_name(entry))
        if not subject.claim:
            if is_namesake(subject, self.machine):
                raise _until(subject, f"was not made for {self.machine}")
            if isinstance(subject, Volume) and subject.spec.unclaimable:
                raise _until(subject, "is unclaimable")
            raise _until(subject, "is being deleted" if subject.deleting else "is not claimed yet")
        if subject.claim.uid != self.machine.uid:
            holder = subject.neighbour(subject.claim.name)
            earlier = "an earlier " if holder == self.machine.key else ""
            raise _until(subject, f"is claimed by {earlier}Machine {holder}")
        if is_claimed_elsewhere(subject, self.machine):
            pool = subject.metadata.labels[POOL_LABEL]
            raise _until(
                subject,
                f"is held by this Machine's orphan on pool {pool}: delete the orphan there, or "
                f"if that host is off for good, remove the label {POOL_LABEL}",
            )
        entries = (
            self.machine.spec.volumes if kind is Volume else self.machine.spec.network_interfaces
        )
        first = next(each for each in entries if self.machine.object_name(each) == subject.name)
        if first.name != entry.name:
            raise Unknown(f'{subject} is already in this Machine as "{first.name}"')
        return subject

    def _connection(self, volume: Volume) -> iri.VolumeConnection:
        access = volume.status.access
        encryption = volume.spec.encryption
        options = self.options
        if volume.status.state != "Available":
            state = f"is {volume.status.state or 'Pending'}, not Available"
            ready = conditions.find(volume.status.conditions, keys.READY)
            unknown = _until(volume, f"{state}: {ready.message}" if ready else state)
            if ready and ready.reason == VolumeReason.BEING_MADE:
                unknown.reason = MachineReason.VOLUME_BEING_MADE
            raise unknown
        if not (access and access.driver and access.handle):
            raise _until(volume, "has no status.access with a driver and a handle")
        size = volume.status.resources.get("storage") or volume.spec.resources.get("storage", 0)
        reported = downward.attributes(
            volume,
            "Volume",
            options.volume_downward_api_label,
            options.volume_downward_api_annotation,
        )
        return iri.VolumeConnection(
            driver=access.driver,
            handle=access.handle,
            attributes=access.volume_attributes | reported,
            secret_data=self._secret(access.secret_ref) if access.secret_ref else None,
            encryption_data=self._secret(encryption.secret_ref) if encryption else None,
            effective_storage_bytes=_size(size),
        )

    def _target(self, name: str) -> extension.Target:
        target = self._find(BackupTarget, Key("", name))
        secret = self._find(Secret, target.secret_key)
        try:
            return target_message(target, secret, self.machine.key.namespace)
        except Refused as refusal:
            raise Unknown(str(refusal), Need(BackupTarget, target.key)) from None

    def _secret(self, ref: Ref) -> dict[str, bytes]:
        # Without its key, an encrypted volume would pass for a plain one.
        secret = self._get(Secret, ref.name)
        if not secret.data:
            raise _until(secret, "is empty")
        return secret.data

    def _address(self, nic: NetworkInterface, index: int) -> str:
        source: Object = nic
        entry = (nic.spec.ips or [])[index]
        text = entry.value
        if not text and entry.ephemeral:
            source = prefix = self._get(Prefix, nic.prefix_name(index))
            if not prefix.is_controlled_by(nic):
                raise _until(prefix, f"does not belong to {nic}")
            if prefix.status.phase != "Allocated":
                why = prefix.status.message
                raise _until(prefix, f"is not Allocated: {why}" if why else "is not Allocated")
            text = (prefix.spec.prefix or "").partition("/")[0]
        try:
            return str(ipaddress.ip_address((text or "").replace("%", "?")))
        except ValueError:
            raise _until(source, f"has {(text or '')[:60]!r}, which is no IP address") from None

    def _parents(self, nic: NetworkInterface, ips: list[str]) -> str:
        """The subnets of its addresses, if the controller has cut an IPv4 one from a parent."""
        subnets = {}
        for index, (source, ip) in enumerate(zip(nic.spec.ips or (), ips, strict=True)):
            if source.ephemeral and not source.value and "." in ip:
                cut = self._get(Prefix, nic.prefix_name(index))
                subnets[ip] = cut.metadata.annotations.get(keys.SUBNETS)
        if not any(subnets.values()):
            return ""
        return ",".join(subnets.get(ip) or f"{ip}/{24 if '.' in ip else 64}" for ip in ips)

    def _get(self, kind: type[Found], name: str) -> Found:
        return self._find(kind, self.machine.neighbour(name))

    def _find(self, kind: type[Found], key: Key) -> Found:
        need = Need(kind, key)
        found = self.inputs.get(need)
        if isinstance(found, Unreadable):
            raise Unknown(f"{need} can't be read: {found.why}", need)
        if not isinstance(found, kind):
            raise Unknown(f"{need} does not exist", need)
        return found


def _refuse_what_nothing_serves(nic: NetworkInterface, network: Network) -> None:
    """Only OVN, or another provider of the Network, can serve a virtual IP or route prefixes."""
    if network.asks_for_ovn:
        ready = conditions.find(network.status.conditions, keys.READY)
        if not ready:
            raise _until(network, "is not served yet: only poollet's own controller serves OVN")
        if ready.status != "True":
            raise _until(network, f"is not Ready: {ready.message}")
        return
    provider = network.spec.provider_id
    if provider and not provider.startswith(NUMBERED):
        return
    if nic.spec.virtual_ip and not nic.status.virtual_ip:
        unserved = f"has a virtualIP, which nothing serves on {network}: remove it"
    elif nic.spec.prefixes:
        unserved = f"has prefixes, which nothing routes on {network}: remove them"
    else:
        return
    # The Network may yet get another provider's ID. A claimed NIC is watched anyway.
    raise Unknown(f"{nic} {unserved}", Need(Network, network.key))


def _until(subject: Object, state: str) -> Unknown:
    return Unknown(f"{subject} {state}", Need(type(subject), subject.key))


def _size(quantity: str | int) -> int:
    try:
        return whole(quantity)
    except ValueError as error:
        raise Unknown(f"its size {error}") from None
