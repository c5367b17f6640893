"""RuntimeService over gRPC."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import grpc
import prometheus_client as prometheus

from iri.service import (
    Invalid,
    NoRoom,
    NotFound,
    Refused,
    RuntimeFailure,
    RuntimeService,
    Unsupported,
)
from iri.v1alpha1 import event_pb2, extension_pb2_grpc, machine_pb2_grpc
from iri.v1alpha1 import extension_pb2 as extension
from iri.v1alpha1 import machine_pb2 as iri

CALLS = prometheus.Histogram("poollet_iri_call_duration_seconds", "IRI calls.", ["method"])
FAILURES = prometheus.Counter("poollet_iri_call_failures", "Failed IRI calls.", ["method", "code"])

_ERRORS = {kind.code: kind for kind in (NotFound, Refused, Invalid, NoRoom, Unsupported)}
_WITH_A_TARGET = 600  # seconds for a call that asks a backup target
_CHANNEL_OPTIONS = [
    # grpcio would send the socket's path, which strict servers refuse.
    ("grpc.default_authority", "localhost"),
    # A listing carries every machine's Ignition data.
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.enable_http_proxy", 0),
]


class GrpcRuntime(RuntimeService):
    """A client for the runtime at a Unix socket. It reconnects by itself; calls have a deadline."""

    def __init__(self, socket: str | Path, timeout: float = 30) -> None:
        self._socket = Path(str(socket).removeprefix("unix://")).absolute()
        self._timeout = timeout
        self._channel = grpc.aio.insecure_channel(f"unix:{self._socket}", _CHANNEL_OPTIONS)
        self._iri = machine_pb2_grpc.MachineRuntimeStub(self._channel)
        self._extension = extension_pb2_grpc.RuntimeExtensionStub(self._channel)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.close()

    async def version(self) -> iri.VersionResponse:
        reply: iri.VersionResponse = await self._call(self._iri.Version, iri.VersionRequest())
        return reply

    async def status(self) -> list[iri.MachineClassStatus]:
        return list((await self._call(self._iri.Status, iri.StatusRequest())).machine_class_status)

    async def list_machines(
        self, machine_id: str = "", labels: Mapping[str, str] | None = None
    ) -> list[iri.Machine]:
        wanted = iri.MachineFilter(id=machine_id, label_selector=labels)
        try:
            reply = await self._call(self._iri.ListMachines, iri.ListMachinesRequest(filter=wanted))
        except NotFound:
            if not machine_id:
                raise
            return []
        return list(reply.machines)

    async def list_events(self, since: int, until: int) -> list[event_pb2.Event]:
        wanted = iri.EventFilter(events_from_time=since, events_to_time=until)
        reply = await self._call(self._iri.ListEvents, iri.ListEventsRequest(filter=wanted))
        return list(reply.events)

    async def create_machine(self, machine: iri.Machine) -> iri.Machine:
        request = iri.CreateMachineRequest(machine=machine)
        reply: iri.CreateMachineResponse = await self._call(self._iri.CreateMachine, request)
        return reply.machine

    async def delete_machine(self, machine_id: str) -> None:
        await self._call(self._iri.DeleteMachine, iri.DeleteMachineRequest(machine_id=machine_id))

    async def update_machine_annotations(
        self, machine_id: str, annotations: Mapping[str, str]
    ) -> None:
        await self._call(
            self._iri.UpdateMachineAnnotations,
            iri.UpdateMachineAnnotationsRequest(machine_id=machine_id, annotations=annotations),
        )

    async def update_machine_power(self, machine_id: str, power: iri.Power) -> None:
        request = iri.UpdateMachinePowerRequest(machine_id=machine_id, power=power)
        await self._call(self._iri.UpdateMachinePower, request)

    async def attach_volume(self, machine_id: str, volume: iri.Volume) -> None:
        request = iri.AttachVolumeRequest(machine_id=machine_id, volume=volume)
        await self._call(self._iri.AttachVolume, request)

    async def update_volume(self, machine_id: str, volume: iri.Volume) -> None:
        request = iri.UpdateVolumeRequest(machine_id=machine_id, volume=volume)
        await self._call(self._iri.UpdateVolume, request)

    async def detach_volume(self, machine_id: str, name: str) -> None:
        request = iri.DetachVolumeRequest(machine_id=machine_id, name=name)
        await self._call(self._iri.DetachVolume, request)

    async def attach_network_interface(
        self, machine_id: str, network_interface: iri.NetworkInterface
    ) -> None:
        request = iri.AttachNetworkInterfaceRequest(
            machine_id=machine_id, network_interface=network_interface
        )
        await self._call(self._iri.AttachNetworkInterface, request)

    async def detach_network_interface(self, machine_id: str, name: str) -> None:
        request = iri.DetachNetworkInterfaceRequest(machine_id=machine_id, name=name)
        await self._call(self._iri.DetachNetworkInterface, request)

    async def exec(self, machine_id: str) -> str:
        return str((await self._call(self._iri.Exec, iri.ExecRequest(machine_id=machine_id))).url)

    async def watch(self) -> AsyncIterator[extension.Change]:
        with self._translated("Watch"):
            async for change in self._extension.Watch(extension.WatchRequest()):
                yield change

    async def offer_classes(self, classes: Sequence[iri.MachineClass]) -> None:
        request = extension.OfferClassesRequest(classes=classes)
        await self._call(self._extension.OfferClasses, request)

    async def room(self, promised: Mapping[str, str]) -> dict[str, int]:
        reply = await self._call(self._extension.Room, extension.RoomRequest(promised=promised))
        return dict(reply.room)

    async def create_machine_with_hardware(
        self, machine: iri.Machine, hardware: extension.Hardware
    ) -> iri.Machine:
        reply: iri.CreateMachineResponse = await self._call(
            self._extension.CreateMachineWithHardware,
            extension.CreateMachineWithHardwareRequest(machine=machine, hardware=hardware),
        )
        return reply.machine

    async def create_machine_with_efi_vars(
        self, machine: iri.Machine, efi_vars: Sequence[extension.EfiVar]
    ) -> iri.Machine:
        reply: iri.CreateMachineResponse = await self._call(
            self._extension.CreateMachineWithEfiVars,
            extension.CreateMachineWithEfiVarsRequest(machine=machine, efi_vars=efi_vars),
        )
        return reply.machine

    async def update_network_interface(
        self, machine_id: str, network_interface: iri.NetworkInterface
    ) -> None:
        request = iri.AttachNetworkInterfaceRequest(
            machine_id=machine_id, network_interface=network_interface
        )
        await self._call(self._extension.UpdateNetworkInterface, request)

    async def update_machine_labels(self, machine_id: str, labels: Mapping[str, str]) -> None:
        request = extension.UpdateMachineLabelsRequest(machine_id=machine_id, labels=labels)
        await self._call(self._extension.UpdateMachineLabels, request)

    async def vouch(self, machine_id: str, *, orphan: bool) -> None:
        request = extension.VouchRequest(machine_id=machine_id, orphan=orphan)
        await self._call(self._extension.Vouch, request)

    async def mark_rewound(self, machine_id: str, machine_generation: int) -> None:
        request = extension.MarkRewoundRequest(
            machine_id=machine_id, machine_generation=machine_generation
        )
        await self._call(self._extension.MarkRewound, request)

    async def get_ownership(self, machine_id: str) -> extension.Ownership:
        request = extension.GetOwnershipRequest(machine_id=machine_id)
        reply: extension.Ownership = await self._call(self._extension.GetOwnership, request)
        return reply

    async def list_operations(self, machine_id: str) -> list[extension.Operation]:
        request = extension.ListOperationsRequest(machine_id=machine_id)
        reply = await self._call(self._extension.ListOperations, request)
        return list(reply.operations)

    async def read_log(self, machine_id: str, *, follow: bool) -> AsyncIterator[bytes]:
        request = extension.ReadLogRequest(machine_id=machine_id, follow=follow)
        with self._translated("ReadLog"):
            async for chunk in self._extension.ReadLog(request):
                yield chunk.data

    async def tunnel_port(self) -> int:
        reply = await self._call(self._extension.TunnelPort, extension.TunnelPortRequest())
        return int(reply.port)

    async def set_peers(self, own: str, others: Sequence[str]) -> None:
        await self._call(
            self._extension.SetPeers, extension.SetPeersRequest(own=own, others=others)
        )

    async def list_tunnels(self) -> list[str]:
        reply = await self._call(self._extension.ListTunnels, extension.ListTunnelsRequest())
        return list(reply.networks)

    async def set_network_peers(
        self, own: str, others: Sequence[str], by_network: Mapping[str, Sequence[str]]
    ) -> None:
        lists = {name: extension.Addresses(addresses=each) for name, each in by_network.items()}
        request = extension.SetNetworkPeersRequest(own=own, others=others, by_network=lists)
        await self._call(self._extension.SetNetworkPeers, request)

    async def disk_sizes(self, machine_id: str) -> dict[str, int]:
        request = extension.DiskSizesRequest(machine_id=machine_id)
        return dict((await self._call(self._extension.DiskSizes, request)).bytes)

    async def resize(self, machine_id: str, class_name: str) -> None:
        request = extension.ResizeRequest(machine_id=machine_id, class_name=class_name)
        await self._call(self._extension.Resize, request)

    async def set_profile(self, machine_id: str, profile: extension.Profile) -> None:
        request = extension.SetProfileRequest(machine_id=machine_id, profile=profile)
        await self._call(self._extension.SetProfile, request)

    async def restart(self, machine_id: str, requested_at: int) -> None:
        request = extension.RestartRequest(machine_id=machine_id, requested_at=requested_at)
        await self._call(self._extension.Restart, request)

    async def set_hook(self, machine_id: str, hook: extension.Hook) -> None:
        request = extension.SetHookRequest(machine_id=machine_id, hook=hook)
        await self._call(self._extension.SetHook, request)

    async def delete_leaving_disks(self, machine_id: str, key: str) -> None:
        request = extension.DeleteLeavingDisksRequest(machine_id=machine_id, key=key)
        await self._call(self._extension.DeleteLeavingDisks, request)

    async def discard_left_disks(self, name: str, key: str) -> None:
        request = extension.DiscardLeftDisksRequest(name=name, key=key)
        await self._call(self._extension.DiscardLeftDisks, request)

    async def get_details(self, machine_id: str) -> extension.Details:
        request = extension.GetDetailsRequest(machine_id=machine_id)
        reply: extension.Details = await self._call(self._extension.GetDetails, request)
        return reply

    async def open_stream(self, machine_id: str, port: int) -> str:
        request = extension.OpenStreamRequest(machine_id=machine_id, port=port)
        return str((await self._call(self._extension.OpenStream, request)).url)

    async def list_imported_images(self) -> list[str]:
        request = extension.ListImportedImagesRequest()
        return list((await self._call(self._extension.ListImportedImages, request)).names)

    async def describe_migrations(self) -> extension.MigrationAbilities:
        request = extension.DescribeMigrationsRequest()
        reply: extension.MigrationAbilities = await self._call(
            self._extension.DescribeMigrations, request
        )
        return reply

    async def offer_machine(self, move: extension.MoveRef, *, cold: bool, dry_run: bool) -> None:
        request = extension.OfferMachineRequest(move=move, cold=cold, dry_run=dry_run)
        await self._call(self._extension.OfferMachine, request)

    async def expect_machine(self, move: extension.MoveRef, certificate: str) -> None:
        request = extension.ExpectMachineRequest(move=move, certificate=certificate)
        await self._call(self._extension.ExpectMachine, request)

    async def send_machine(self, move_id: str, host: str, port: int, certificate: str) -> None:
        request = extension.SendMachineRequest(
            move_id=move_id, host=host, port=port, certificate=certificate
        )
        await self._call(self._extension.SendMachine, request)

    async def conclude_move(self, move_id: str, verdict: str) -> None:
        request = extension.ConcludeMoveRequest(move_id=move_id, verdict=verdict)
        await self._call(self._extension.ConcludeMove, request)

    async def list_moves(self, move_id: str = "") -> list[extension.Move]:
        request = extension.ListMovesRequest(id=move_id)
        return list((await self._call(self._extension.ListMoves, request)).moves)

    async def take_snapshot(
        self, machine_id: str, snapshot_id: str, name: str, description: str = ""
    ) -> None:
        request = extension.TakeSnapshotRequest(
            machine_id=machine_id, snapshot_id=snapshot_id, name=name, description=description
        )
        await self._call(self._extension.TakeSnapshot, request)

    async def delete_snapshot(self, machine_id: str, snapshot_id: str, name: str) -> None:
        request = extension.DeleteSnapshotRequest(
            machine_id=machine_id, snapshot_id=snapshot_id, name=name
        )
        await self._call(self._extension.DeleteSnapshot, request)

    async def list_snapshots(self, machine_id: str) -> list[extension.Snapshot]:
        request = extension.ListSnapshotsRequest(machine_id=machine_id)
        reply = await self._call(self._extension.ListSnapshots, request)
        return list(reply.snapshots)

    async def restore_machine(self, machine_id: str, restore: extension.Restore) -> None:
        request = extension.RestoreMachineRequest(machine_id=machine_id, restore=restore)
        await self._call(self._extension.RestoreMachine, request)

    async def create_restored_machine(
        self, machine: iri.Machine, hardware: extension.Hardware, restore: extension.Restore
    ) -> iri.Machine:
        request = extension.CreateRestoredMachineRequest(
            machine=machine, hardware=hardware, restore=restore
        )
        reply: iri.CreateMachineResponse = await self._call(
            self._extension.CreateRestoredMachine, request, _WITH_A_TARGET
        )
        return reply.machine

    async def list_backups(
        self, target: extension.Target, namespace: str
    ) -> extension.ListBackupsResponse:
        request = extension.ListBackupsRequest(target=target, namespace=namespace)
        reply: extension.ListBackupsResponse = await self._call(
            self._extension.ListBackups, request, _WITH_A_TARGET
        )
        return reply

    async def describe_backup(
        self, target: extension.Target, namespace: str, backup_id: str
    ) -> bytes:
        request = extension.DescribeBackupRequest(target=target, namespace=namespace, id=backup_id)
        reply = await self._call(self._extension.DescribeBackup, request, _WITH_A_TARGET)
        return bytes(reply.description)

    async def delete_backup(self, target: extension.Target, namespace: str, backup_id: str) -> None:
        request = extension.DeleteBackupRequest(target=target, namespace=namespace, id=backup_id)
        await self._call(self._extension.DeleteBackup, request, _WITH_A_TARGET)

    async def export_disk(self, request: extension.ExportDiskRequest) -> AsyncIterator[bytes]:
        call = self._extension.ExportDisk(request)
        try:
            with self._translated("ExportDisk"):
                async for chunk in call:
                    yield chunk.data
        finally:
            call.cancel()

    async def back_up(self, request: extension.BackUpRequest) -> None:
        await self._call(self._extension.BackUp, request)

    async def open_target(self, target: extension.Target, may_initialize: bool) -> str:
        request = extension.OpenTargetRequest(target=target, may_initialize=may_initialize)
        reply = await self._call(self._extension.OpenTarget, request, _WITH_A_TARGET)
        return str(reply.repository_id)

    async def purge_machine(self, machine_id: str) -> None:
        request = extension.PurgeMachineRequest(machine_id=machine_id)
        await self._call(self._extension.PurgeMachine, request)

    async def set_manifest(self, machine_id: str, manifest: bytes) -> None:
        request = extension.SetManifestRequest(machine_id=machine_id, manifest=manifest)
        await self._call(self._extension.SetManifest, request)

    async def get_manifest(self, machine_or_entry_id: str) -> extension.Manifest:
        request = extension.GetManifestRequest(id=machine_or_entry_id)
        reply: extension.Manifest = await self._call(self._extension.GetManifest, request)
        return reply

    async def list_trash(self) -> list[extension.TrashEntry]:
        reply = await self._call(self._extension.ListTrash, extension.ListTrashRequest())
        return list(reply.entries)

    async def purge_from_trash(self, entry_id: str) -> None:
        request = extension.PurgeFromTrashRequest(id=entry_id)
        await self._call(self._extension.PurgeFromTrash, request, _WITH_A_TARGET)

    async def undelete_machine(
        self, machine: iri.Machine, hardware: extension.Hardware, entry_id: str
    ) -> iri.Machine:
        request = extension.UndeleteMachineRequest(machine=machine, hardware=hardware, id=entry_id)
        reply: iri.CreateMachineResponse = await self._call(
            self._extension.UndeleteMachine, request
        )
        return reply.machine

    async def describe_host(self) -> extension.HostDescription:
        reply: extension.HostDescription = await self._call(
            self._extension.DescribeHost, extension.DescribeHostRequest()
        )
        return reply

    async def _call(self, method: Any, request: object, timeout: float = 0) -> Any:
        name = type(request).__name__.removesuffix("Request")
        with CALLS.labels(name).time(), self._translated(name):
            return await method(request, timeout=timeout or self._timeout)

    @contextlib.contextmanager
    def _translated(self, method: str) -> Iterator[None]:
        try:
            yield
        except grpc.aio.AioRpcError as error:
            FAILURES.labels(method, error.code().name).inc()
            if kind := _ERRORS.get(error.code()):
                raise kind(error.details()) from None
            raise RuntimeFailure(f"the runtime at {self._socket}: {error.details()}") from None
