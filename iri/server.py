"""Serves any RuntimeService over gRPC, on a Unix socket that only its owner can open."""

import asyncio
import contextlib
import socket
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

from iri.service import RuntimeFailure, RuntimeService
from iri.v1alpha1 import extension_pb2, machine_pb2
from poollet.base.errors import Fatal
from poollet.base.files import make_dir
from poollet.base.tasks import in_thread

_MAX_REQUEST = 8 << 20
_MAX_SOCKET_PATH = 107


@contextlib.asynccontextmanager
async def serving(runtime: RuntimeService, path: Path) -> AsyncIterator[None]:
    await in_thread(_check_is_free, path)
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", _MAX_REQUEST)])
    calls = _calls(runtime)
    for module in (machine_pb2, extension_pb2):
        for service in module.DESCRIPTOR.services_by_name.values():
            server.add_generic_rpc_handlers([_service(service, calls)])
    await in_thread(_bind, server, path)
    await server.start()
    try:
        yield
    finally:
        await server.stop(None)
        await in_thread(path.unlink, missing_ok=True)
        # gRPC's task for a call outlives the stop, and prints a traceback if the loop ends first.
        if ending := [task for task in asyncio.all_tasks() if task.get_name() == "rpc_task"]:
            await asyncio.wait(ending, timeout=1)


def _check_is_free(path: Path) -> None:
    if is_served(path):
        raise Fatal(f"another runtime already serves {path}: stop it first")
    if path.exists() and not path.is_socket():
        raise Fatal(f"{path} exists and is no socket")


def _bind(server: grpc.aio.Server, path: Path) -> None:
    """The socket is made where nobody else can reach it, and moves out once its mode is set."""
    with tempfile.TemporaryDirectory(prefix=".", dir=make_dir(path.parent)) as private:
        draft = Path(private, "s")
        if max(len(bytes(draft)), len(bytes(path))) > _MAX_SOCKET_PATH:
            raise Fatal(f"{path.parent} is too long a path for a socket: choose a shorter one")
        server.add_insecure_port(f"unix:{draft}")
        draft.chmod(0o600)
        draft.rename(path)


def is_served(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
        probe.connect(str(path))
        return True
    return False


def _calls(runtime: RuntimeService) -> dict[str, Callable[[Any], Any]]:
    """Each gives its response's first field, the whole response, nothing, or a stream."""

    async def list_events(request: machine_pb2.ListEventsRequest) -> object:
        wanted = request.filter
        events = await runtime.list_events(wanted.events_from_time, wanted.events_to_time)
        return [
            event
            for event in events
            if wanted.id in ("", event.spec.involved_object_meta.id)
            and wanted.label_selector.items() <= event.spec.involved_object_meta.labels.items()
        ]

    return {
        "Version": lambda _: runtime.version(),
        "Status": lambda _: runtime.status(),
        "ListMachines": lambda r: runtime.list_machines(r.filter.id, r.filter.label_selector),
        "ListEvents": list_events,
        "CreateMachine": lambda r: runtime.create_machine(r.machine),
        "DeleteMachine": lambda r: runtime.delete_machine(r.machine_id),
        "UpdateMachineAnnotations": lambda r: runtime.update_machine_annotations(
            r.machine_id, r.annotations
        ),
        "UpdateMachinePower": lambda r: runtime.update_machine_power(r.machine_id, r.power),
        "AttachVolume": lambda r: runtime.attach_volume(r.machine_id, r.volume),
        "UpdateVolume": lambda r: runtime.update_volume(r.machine_id, r.volume),
        "DetachVolume": lambda r: runtime.detach_volume(r.machine_id, r.name),
        "AttachNetworkInterface": lambda r: runtime.attach_network_interface(
            r.machine_id, r.network_interface
        ),
        "DetachNetworkInterface": lambda r: runtime.detach_network_interface(r.machine_id, r.name),
        "Exec": lambda r: runtime.exec(r.machine_id),
        "Watch": lambda _: runtime.watch(),
        "OfferClasses": lambda r: runtime.offer_classes(r.classes),
        "Room": lambda r: runtime.room(r.promised),
        "CreateMachineWithHardware": lambda r: runtime.create_machine_with_hardware(
            r.machine, r.hardware
        ),
        "CreateMachineWithEfiVars": lambda r: runtime.create_machine_with_efi_vars(
            r.machine, r.efi_vars
        ),
        "UpdateNetworkInterface": lambda r: runtime.update_network_interface(
            r.machine_id, r.network_interface
        ),
        "UpdateMachineLabels": lambda r: runtime.update_machine_labels(r.machine_id, r.labels),
        "Vouch": lambda r: runtime.vouch(r.machine_id, orphan=r.orphan),
        "MarkRewound": lambda r: runtime.mark_rewound(r.machine_id, r.machine_generation),
        "GetOwnership": lambda r: runtime.get_ownership(r.machine_id),
        "ListOperations": lambda r: runtime.list_operations(r.machine_id),
        "ReadLog": lambda r: runtime.read_log(r.machine_id, follow=r.follow),
        "TunnelPort": lambda _: runtime.tunnel_port(),
        "SetPeers": lambda r: runtime.set_peers(r.own, r.others),
        "ListTunnels": lambda _: runtime.list_tunnels(),
        "SetNetworkPeers": lambda r: runtime.set_network_peers(
            r.own, r.others, {name: each.addresses for name, each in r.by_network.items()}
        ),
        "DiskSizes": lambda r: runtime.disk_sizes(r.machine_id),
        "Resize": lambda r: runtime.resize(r.machine_id, r.class_name),
        "SetProfile": lambda r: runtime.set_profile(r.machine_id, r.profile),
        "Restart": lambda r: runtime.restart(r.machine_id, r.requested_at),
        "SetHook": lambda r: runtime.set_hook(r.machine_id, r.hook),
        "DeleteLeavingDisks": lambda r: runtime.delete_leaving_disks(r.machine_id, r.key),
        "DiscardLeftDisks": lambda r: runtime.discard_left_disks(r.name, r.key),
        "GetDetails": lambda r: runtime.get_details(r.machine_id),
        "OpenStream": lambda r: runtime.open_stream(r.machine_id, r.port),
        "ListImportedImages": lambda _: runtime.list_imported_images(),
        "DescribeMigrations": lambda _: runtime.describe_migrations(),
        "OfferMachine": lambda r: runtime.offer_machine(r.move, cold=r.cold, dry_run=r.dry_run),
        "ExpectMachine": lambda r: runtime.expect_machine(r.move, r.certificate),
        "SendMachine": lambda r: runtime.send_machine(r.move_id, r.host, r.port, r.certificate),
        "ConcludeMove": lambda r: runtime.conclude_move(r.move_id, r.verdict),
        "ListMoves": lambda r: runtime.list_moves(r.id),
        "TakeSnapshot": lambda r: runtime.take_snapshot(
            r.machine_id, r.snapshot_id, r.name, r.description
        ),
        "DeleteSnapshot": lambda r: runtime.delete_snapshot(r.machine_id, r.snapshot_id, r.name),
        "ListSnapshots": lambda r: runtime.list_snapshots(r.machine_id),
        "RestoreMachine": lambda r: runtime.restore_machine(r.machine_id, r.restore),
        "CreateRestoredMachine": lambda r: runtime.create_restored_machine(
            r.machine, r.hardware, r.restore
        ),
        "ListBackups": lambda r: runtime.list_backups(r.target, r.namespace),
        "DescribeBackup": lambda r: runtime.describe_backup(r.target, r.namespace, r.id),
        "DeleteBackup": lambda r: runtime.delete_backup(r.target, r.namespace, r.id),
        "ExportDisk": lambda r: runtime.export_disk(r),
        "BackUp": lambda r: runtime.back_up(r),
        "OpenTarget": lambda r: runtime.open_target(r.target, r.may_initialize),
        "PurgeMachine": lambda r: runtime.purge_machine(r.machine_id),
        "SetManifest": lambda r: runtime.set_manifest(r.machine_id, r.manifest),
        "GetManifest": lambda r: runtime.get_manifest(r.id),
        "ListTrash": lambda _: runtime.list_trash(),
        "PurgeFromTrash": lambda r: runtime.purge_from_trash(r.id),
        "UndeleteMachine": lambda r: runtime.undelete_machine(r.machine, r.hardware, r.id),
        "DescribeHost": lambda _: runtime.describe_host(),
    }


def _service(
    service: ServiceDescriptor, calls: dict[str, Callable[[Any], Any]]
) -> grpc.GenericRpcHandler:
    handlers = {method.name: _handler(method, calls[method.name]) for method in service.methods}
    return grpc.method_handlers_generic_handler(service.full_name, handlers)


def _handler(method: MethodDescriptor, call: Callable[[Any], Any]) -> Any:
    request_type = message_factory.GetMessageClass(method.input_type)
    response_type = message_factory.GetMessageClass(method.output_type)

    def encode(result: object) -> bytes:
        if not isinstance(result, response_type):
            first = {} if result is None else {method.output_type.fields[0].name: result}
            result = response_type(**first)
        return result.SerializeToString()

    async def unary(request: object, context: Any) -> object:
        try:
            return encode(await call(request))
        except RuntimeFailure as error:
            return await context.abort(error.code, str(error))

    async def stream(request: object, context: Any) -> AsyncIterator[bytes]:
        try:
            async with contextlib.aclosing(call(request)) as results:
                async for result in results:
                    yield encode(result)
        except RuntimeFailure as error:
            await context.abort(error.code, str(error))

    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(stream, request_type.FromString)
    return grpc.unary_unary_rpc_method_handler(unary, request_type.FromString)
