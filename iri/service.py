"""RuntimeService: the interface through which the agent drives any runtime."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence

from grpc import StatusCode

from iri.v1alpha1 import event_pb2, extension_pb2
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.errors import Lasting, Transient

_NO_MIGRATIONS = "the runtime can't migrate VMs"
_NO_SNAPSHOTS = "the runtime knows no snapshots"
_NO_TRASH = "the runtime has no trash"


class RuntimeFailure(Transient):
    """A call failed. Unless it is one of the subclasses, it may yet have taken effect."""

    code = StatusCode.UNAVAILABLE


class NotFound(RuntimeFailure):
    code = StatusCode.NOT_FOUND


class Refused(RuntimeFailure, Lasting):
    """The runtime won't do this as things stand, and did nothing."""

    code = StatusCode.FAILED_PRECONDITION


class Invalid(Refused):
    code = StatusCode.INVALID_ARGUMENT


class NoRoom(Refused):
    code = StatusCode.RESOURCE_EXHAUSTED


class Unsupported(Refused):
    code = StatusCode.UNIMPLEMENTED


class RuntimeService(ABC):
    """IRI's 14 calls, which a runtime must have, then poollet's extension, which it may."""

    @abstractmethod
    async def version(self) -> iri.VersionResponse: ...

    @abstractmethod
    async def status(self) -> list[iri.MachineClassStatus]: ...

    @abstractmethod
    async def list_machines(
        self, machine_id: str = "", labels: Mapping[str, str] | None = None
    ) -> list[iri.Machine]: ...

    @abstractmethod
    async def list_events(self, since: int, until: int) -> list[event_pb2.Event]: ...

    @abstractmethod
    async def create_machine(self, machine: iri.Machine) -> iri.Machine: ...

    @abstractmethod
    async def delete_machine(self, machine_id: str) -> None: ...

    @abstractmethod
    async def update_machine_annotations(
        self, machine_id: str, annotations: Mapping[str, str]
    ) -> None: ...

    @abstractmethod
    async def update_machine_power(self, machine_id: str, power: iri.Power) -> None: ...

    @abstractmethod
    async def attach_volume(self, machine_id: str, volume: iri.Volume) -> None: ...

    @abstractmethod
    async def update_volume(self, machine_id: str, volume: iri.Volume) -> None: ...

    @abstractmethod
    async def detach_volume(self, machine_id: str, name: str) -> None: ...

    @abstractmethod
    async def attach_network_interface(
        self, machine_id: str, network_interface: iri.NetworkInterface
    ) -> None: ...

    @abstractmethod
    async def detach_network_interface(self, machine_id: str, name: str) -> None: ...

    @abstractmethod
    async def exec(self, machine_id: str) -> str:
        """The URL of the machine's console."""

    # The extension; proto/iri/v1alpha1/extension.proto says what each call means.

    def watch(self) -> AsyncIterator[extension_pb2.Change]:
        raise Unsupported("the runtime has no watch")

    async def offer_classes(self, classes: Sequence[iri.MachineClass]) -> None:
        raise Unsupported("the runtime takes no classes")

    async def room(self, promised: Mapping[str, str]) -> dict[str, int]:
        raise Unsupported("the runtime does not tell its room")

    async def create_machine_with_hardware(
        self, machine: iri.Machine, hardware: extension_pb2.Hardware
    ) -> iri.Machine:
        raise Unsupported("the runtime takes no hardware but that of a class")

    async def create_machine_with_efi_vars(
        self, machine: iri.Machine, efi_vars: Sequence[extension_pb2.EfiVar]
    ) -> iri.Machine:
        raise Unsupported("the runtime can't set UEFI variables")

    async def update_network_interface(
        self, machine_id: str, network_interface: iri.NetworkInterface
    ) -> None:
        raise Unsupported("the runtime can't change a NIC in place")

    async def update_machine_labels(self, machine_id: str, labels: Mapping[str, str]) -> None:
        raise Unsupported("the runtime can't change labels")

    async def vouch(self, machine_id: str, *, orphan: bool) -> None:
        raise Unsupported("the runtime starts machines without asking")

    async def mark_rewound(self, machine_id: str, machine_generation: int) -> None:
        raise Unsupported("the runtime keeps no ownership")

    async def get_ownership(self, machine_id: str) -> extension_pb2.Ownership:
        raise Unsupported("the runtime keeps no ownership")

    async def list_operations(self, machine_id: str) -> list[extension_pb2.Operation]:
        raise Unsupported("the runtime does not tell of its operations")

    def read_log(self, machine_id: str, *, follow: bool) -> AsyncIterator[bytes]:
        raise Unsupported("the runtime serves no boot log")

    async def tunnel_port(self) -> int:
        raise Unsupported("the runtime joins no networks across hosts")

    async def set_peers(self, own: str, others: Sequence[str]) -> None:
        raise Unsupported("the runtime joins no networks across hosts")

    async def list_tunnels(self) -> list[str]:
        raise Unsupported("the runtime does not tell its networks")

    async def set_network_peers(
        self, own: str, others: Sequence[str], by_network: Mapping[str, Sequence[str]]
    ) -> None:
        raise Unsupported("the runtime takes no peers for single networks")

    async def disk_sizes(self, machine_id: str) -> dict[str, int]:
        raise Unsupported("the runtime does not tell the sizes of disks")

    async def resize(self, machine_id: str, class_name: str) -> None:
        raise Unsupported("the runtime can't resize a VM")

    async def set_profile(self, machine_id: str, profile: extension_pb2.Profile) -> None:
        raise Unsupported("the runtime knows no profiles")

    async def restart(self, machine_id: str, requested_at: int) -> None:
        raise Unsupported("the runtime takes no requests to restart")

    async def set_hook(self, machine_id: str, hook: extension_pb2.Hook) -> None:
        raise Unsupported("the runtime runs no commands in guests")

    async def delete_leaving_disks(self, machine_id: str, key: str) -> None:
        raise Unsupported("the runtime keeps no disks for a machine's successor")

    async def discard_left_disks(self, name: str, key: str) -> None:
        raise Unsupported("the runtime keeps no disks for a machine's successor")

    async def get_details(self, machine_id: str) -> extension_pb2.Details:
        raise Unsupported("the runtime tells no details")

    async def open_stream(self, machine_id: str, port: int) -> str:
        raise Unsupported("the runtime serves neither screens nor guests' ports")

    async def list_imported_images(self) -> list[str]:
        raise Unsupported("the runtime does not tell its images")

    async def describe_migrations(self) -> extension_pb2.MigrationAbilities:
        raise Unsupported(_NO_MIGRATIONS)

    async def offer_machine(
        self, move: extension_pb2.MoveRef, *, cold: bool, dry_run: bool
    ) -> None:
        raise Unsupported(_NO_MIGRATIONS)

    async def expect_machine(self, move: extension_pb2.MoveRef, certificate: str) -> None:
        raise Unsupported(_NO_MIGRATIONS)

    async def send_machine(self, move_id: str, host: str, port: int, certificate: str) -> None:
        raise Unsupported(_NO_MIGRATIONS)

    async def conclude_move(self, move_id: str, verdict: str) -> None:
        raise Unsupported(_NO_MIGRATIONS)

    async def list_moves(self, move_id: str = "") -> list[extension_pb2.Move]:
        raise Unsupported(_NO_MIGRATIONS)

    async def take_snapshot(
        self, machine_id: str, snapshot_id: str, name: str, description: str = ""
    ) -> None:
        raise Unsupported(_NO_SNAPSHOTS)

    async def delete_snapshot(self, machine_id: str, snapshot_id: str, name: str) -> None:
        raise Unsupported(_NO_SNAPSHOTS)

    async def list_snapshots(self, machine_id: str) -> list[extension_pb2.Snapshot]:
        raise Unsupported(_NO_SNAPSHOTS)

    async def restore_machine(self, machine_id: str, restore: extension_pb2.Restore) -> None:
        raise Unsupported(_NO_SNAPSHOTS)

    async def create_restored_machine(
        self, machine: iri.Machine, hardware: extension_pb2.Hardware, restore: extension_pb2.Restore
    ) -> iri.Machine:
        raise Unsupported(_NO_SNAPSHOTS)

    async def list_backups(
        self, target: extension_pb2.Target, namespace: str
    ) -> extension_pb2.ListBackupsResponse:
        raise Unsupported(_NO_SNAPSHOTS)

    async def describe_backup(
        self, target: extension_pb2.Target, namespace: str, backup_id: str
    ) -> bytes:
        raise Unsupported(_NO_SNAPSHOTS)

    async def delete_backup(
        self, target: extension_pb2.Target, namespace: str, backup_id: str
    ) -> None:
        raise Unsupported(_NO_SNAPSHOTS)

    def export_disk(self, request: extension_pb2.ExportDiskRequest) -> AsyncIterator[bytes]:
        raise Unsupported(_NO_SNAPSHOTS)

    async def back_up(self, request: extension_pb2.BackUpRequest) -> None:
        raise Unsupported(_NO_SNAPSHOTS)

    async def open_target(self, target: extension_pb2.Target, may_initialize: bool) -> str:
        raise Unsupported(_NO_SNAPSHOTS)

    async def purge_machine(self, machine_id: str) -> None:
        raise Unsupported(_NO_TRASH)

    async def set_manifest(self, machine_id: str, manifest: bytes) -> None:
        raise Unsupported(_NO_TRASH)

    async def get_manifest(self, machine_or_entry_id: str) -> extension_pb2.Manifest:
        raise Unsupported(_NO_TRASH)

    async def list_trash(self) -> list[extension_pb2.TrashEntry]:
        raise Unsupported(_NO_TRASH)

    async def purge_from_trash(self, entry_id: str) -> None:
        raise Unsupported(_NO_TRASH)

    async def undelete_machine(
        self, machine: iri.Machine, hardware: extension_pb2.Hardware, entry_id: str
    ) -> iri.Machine:
        raise Unsupported(_NO_TRASH)

    async def describe_host(self) -> extension_pb2.HostDescription:
        raise Unsupported("the runtime does not describe its host")
