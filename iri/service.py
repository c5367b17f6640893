"""RuntimeService: the interface through which the agent drives any runtime."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

from grpc import StatusCode

from iri.v1alpha1 import event_pb2
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri
from poollet.base.errors import Lasting, Transient, describe

NOT_OURS = "only poollet's own runtime can do that"


class RuntimeFailure(Transient):
    """A call failed. Unless it is one of the subclasses, it may yet have taken effect."""

    code = StatusCode.UNAVAILABLE


class NotFound(RuntimeFailure):
    """The runtime has no such VM, device or entry."""

    code = StatusCode.NOT_FOUND


class Refused(RuntimeFailure, Lasting):
    """The runtime won't do this as things stand, and did nothing."""

    code = StatusCode.FAILED_PRECONDITION


class Invalid(Refused):
    """The request is malformed."""

    code = StatusCode.INVALID_ARGUMENT


class NoCapacity(Refused):
    """The host lacks the capacity for it."""

    code = StatusCode.RESOURCE_EXHAUSTED


class Unsupported(Refused):
    """The runtime does not have that call."""

    code = StatusCode.UNIMPLEMENTED


@contextlib.contextmanager
def as_refusal() -> Iterator[None]:
    """For a call that asks something else, such as a backup target. The runtime itself is fine."""
    try:
        yield
    except RuntimeFailure:
        raise
    except Transient as error:
        raise Refused(describe(error)) from None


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

    def watch(self) -> AsyncIterator[extension.Change]:
        return self._stream("Watch")

    async def describe_host(self, promised: Mapping[str, str]) -> extension.Host:
        return await self._call("DescribeHost", promised)

    async def list_usage(self) -> list[extension.Usage]:
        return await self._call("ListUsage")

    async def offer_classes(self, classes: Sequence[iri.MachineClass]) -> None:
        await self._call("OfferClasses", classes)

    async def describe_tunnels(self) -> extension.Tunnels:
        return await self._call("DescribeTunnels")

    async def set_peers(self, peers: extension.Peers) -> None:
        await self._call("SetPeers", peers)

    async def set_tenants(self, tenants: Mapping[str, extension.Tenant]) -> None:
        await self._call("SetTenants", tenants)

    async def create_vm(self, machine: iri.Machine, extras: extension.Extras) -> iri.Machine:
        return await self._call("CreateVm", machine, extras)

    async def get_details(
        self, machine_id: str, with_disk_sizes: bool = False
    ) -> extension.Details:
        return await self._call("GetDetails", machine_id, with_disk_sizes)

    async def update_vm(self, machine_id: str, update: extension.Update) -> None:
        await self._call("UpdateVm", machine_id, update)

    async def purge_vm(self, machine_id: str, key: str = "") -> None:
        await self._call("PurgeVm", machine_id, key)

    async def discard_retained_disks(self, name: str, key: str) -> None:
        await self._call("DiscardRetainedDisks", name, key)

    def read_log(self, machine_id: str, follow: bool) -> AsyncIterator[bytes]:
        return self._stream("ReadLog", machine_id, follow)

    async def open_stream(self, machine_id: str, port: int) -> str:
        return await self._call("OpenStream", machine_id, port)

    async def screenshot(self, machine_id: str) -> bytes:
        return await self._call("Screenshot", machine_id)

    async def offer_vm(self, migration: extension.MigrationRef, cold: bool, dry_run: bool) -> None:
        await self._call("OfferVm", migration, cold, dry_run)

    async def expect_vm(
        self, migration: extension.MigrationRef, certificate: str, expected: extension.Expected
    ) -> None:
        await self._call("ExpectVm", migration, certificate, expected)

    async def send_vm(self, migration_id: str, host: str, port: int, certificate: str) -> None:
        await self._call("SendVm", migration_id, host, port, certificate)

    async def conclude_migration(self, migration_id: str, outcome: str) -> None:
        await self._call("ConcludeMigration", migration_id, outcome)

    async def list_migrations(self, migration_id: str = "") -> list[extension.Migration]:
        return await self._call("ListMigrations", migration_id)

    async def list_snapshots(self, machine_id: str = "") -> list[extension.Snapshot]:
        return await self._call("ListSnapshots", machine_id)

    def export_disk(
        self, stored: extension.Stored, volume: str, suffix: str
    ) -> AsyncIterator[bytes]:
        return self._stream("ExportDisk", stored, volume, suffix)

    def read_files(
        self, stored: extension.Stored, question: str, path: str
    ) -> AsyncIterator[bytes]:
        return self._stream("ReadFiles", stored, question, path)

    async def get_kernel(self, machine_id: str, volume: str) -> extension.Kernel:
        return await self._call("GetKernel", machine_id, volume)

    async def open_target(self, target: extension.Target, may_initialize: bool) -> str:
        return await self._call("OpenTarget", target, may_initialize)

    async def list_backups(self, target: extension.Target, namespace: str) -> extension.Backups:
        return await self._call("ListBackups", target, namespace)

    async def describe_backup(
        self, target: extension.Target, namespace: str, backup_id: str
    ) -> bytes:
        return await self._call("DescribeBackup", target, namespace, backup_id)

    async def delete_backup(self, target: extension.Target, namespace: str, backup_id: str) -> None:
        await self._call("DeleteBackup", target, namespace, backup_id)

    async def get_manifest(self, machine_or_entry_id: str) -> extension.Manifest:
        return await self._call("GetManifest", machine_or_entry_id)

    async def list_trash(self) -> list[extension.TrashEntry]:
        return await self._call("ListTrash")

    async def purge_from_trash(self, entry_id: str) -> None:
        await self._call("PurgeFromTrash", entry_id)

    async def _call(self, method: str, *arguments: object) -> Any:
        raise Unsupported(NOT_OURS)

    def _stream(self, method: str, *arguments: object) -> AsyncIterator[Any]:
        raise Unsupported(NOT_OURS)
