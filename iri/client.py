"""RuntimeService over gRPC."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import grpc
import prometheus_client as prometheus

from iri import wire
from iri.service import (
    NOT_OURS,
    Invalid,
    NoCapacity,
    NotFound,
    Refused,
    RuntimeFailure,
    RuntimeService,
    Unsupported,
)
from iri.v1alpha1 import event_pb2, extension_pb2_grpc, machine_pb2_grpc
from iri.v1alpha1 import machine_pb2 as iri

CALLS = prometheus.Histogram("poollet_iri_call_duration_seconds", "IRI calls.", ["method"])
FAILURES = prometheus.Counter("poollet_iri_call_failures", "Failed IRI calls.", ["method", "code"])

_ERRORS = {kind.code: kind for kind in (NotFound, Refused, Invalid, NoCapacity, Unsupported)}
# These may ask a backup target, or delete large files.
_SLOW = (
    "CreateVm",
    "OpenTarget",
    "ListBackups",
    "DescribeBackup",
    "DeleteBackup",
    "PurgeFromTrash",
)
_SLOW_TIMEOUT = 600  # seconds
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
        self._stubs = {
            **vars(machine_pb2_grpc.MachineRuntimeStub(self._channel)),
            **vars(extension_pb2_grpc.RuntimeExtensionStub(self._channel)),
        }

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.close()

    async def version(self) -> iri.VersionResponse:
        return await self._call("Version", "")

    async def status(self) -> list[iri.MachineClassStatus]:
        return await self._call("Status")

    async def list_machines(
        self, machine_id: str = "", labels: Mapping[str, str] | None = None
    ) -> list[iri.Machine]:
        try:
            return await self._call("ListMachines", {"id": machine_id, "label_selector": labels})
        except NotFound:
            if not machine_id:
                raise
            return []

    async def list_events(self, since: int, until: int) -> list[event_pb2.Event]:
        return await self._call("ListEvents", {"events_from_time": since, "events_to_time": until})

    async def create_machine(self, machine: iri.Machine) -> iri.Machine:
        return await self._call("CreateMachine", machine)

    async def delete_machine(self, machine_id: str) -> None:
        await self._call("DeleteMachine", machine_id)

    async def update_machine_annotations(
        self, machine_id: str, annotations: Mapping[str, str]
    ) -> None:
        await self._call("UpdateMachineAnnotations", machine_id, annotations)

    async def update_machine_power(self, machine_id: str, power: iri.Power) -> None:
        await self._call("UpdateMachinePower", machine_id, power)

    async def attach_volume(self, machine_id: str, volume: iri.Volume) -> None:
        await self._call("AttachVolume", machine_id, volume)

    async def update_volume(self, machine_id: str, volume: iri.Volume) -> None:
        await self._call("UpdateVolume", machine_id, volume)

    async def detach_volume(self, machine_id: str, name: str) -> None:
        await self._call("DetachVolume", machine_id, name)

    async def attach_network_interface(
        self, machine_id: str, network_interface: iri.NetworkInterface
    ) -> None:
        await self._call("AttachNetworkInterface", machine_id, network_interface)

    async def detach_network_interface(self, machine_id: str, name: str) -> None:
        await self._call("DetachNetworkInterface", machine_id, name)

    async def exec(self, machine_id: str) -> str:
        return await self._call("Exec", machine_id)

    async def _call(self, method: str, *arguments: object) -> Any:
        request = wire.pack(wire.METHODS[method].input_type, *arguments)
        timeout = _SLOW_TIMEOUT if method in _SLOW else self._timeout
        with CALLS.labels(method).time(), self._translated(method):
            return wire.result_in(await self._stubs[method](request, timeout=timeout))

    async def _stream(self, method: str, *arguments: object) -> AsyncIterator[Any]:
        call = self._stubs[method](wire.pack(wire.METHODS[method].input_type, *arguments))
        try:
            with self._translated(method):
                async for reply in call:
                    yield wire.result_in(reply)
        finally:
            call.cancel()

    @contextlib.contextmanager
    def _translated(self, method: str) -> Iterator[None]:
        try:
            yield
        except grpc.aio.AioRpcError as error:
            FAILURES.labels(method, error.code().name).inc()
            is_extension = wire.METHODS[method].containing_service.name == "RuntimeExtension"
            if is_extension and error.code() == Unsupported.code:
                raise Unsupported(NOT_OURS) from None
            if kind := _ERRORS.get(error.code()):
                raise kind(error.details()) from None
            raise RuntimeFailure(f"the runtime at {self._socket}: {error.details()}") from None
