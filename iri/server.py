"""Serves any RuntimeService over gRPC, on a Unix socket that only its owner can open."""

import asyncio
import contextlib
import socket
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor

from iri import wire
from iri.service import RuntimeFailure, RuntimeService
from iri.v1alpha1 import machine_pb2
from poollet.base.errors import Fatal
from poollet.base.files import make_dir
from poollet.base.tasks import in_thread

_MAX_REQUEST = 8 << 20
_MAX_SOCKET_PATH = 107


@contextlib.asynccontextmanager
async def serving(runtime: RuntimeService, path: Path) -> AsyncIterator[None]:
    await in_thread(_check_is_free, path)
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", _MAX_REQUEST)])
    for service in wire.SERVICES:
        handlers = {method.name: _handler(runtime, method) for method in service.methods}
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.full_name, handlers)]
        )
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


async def _list_events(runtime: RuntimeService, wanted: machine_pb2.EventFilter) -> object:
    events = await runtime.list_events(wanted.events_from_time, wanted.events_to_time)
    return [
        event
        for event in events
        if wanted.id in ("", event.spec.involved_object_meta.id)
        and wanted.label_selector.items() <= event.spec.involved_object_meta.labels.items()
    ]


def _handler(runtime: RuntimeService, method: MethodDescriptor) -> Any:
    request_type = wire.class_of(method.input_type)

    def call(request: Any) -> Any:
        match method.name:
            case "Version":
                return runtime.version()
            case "ListMachines":
                return runtime.list_machines(request.filter.id, request.filter.label_selector)
            case "ListEvents":
                return _list_events(runtime, request.filter)
        return getattr(runtime, wire.python_name(method))(*wire.unpack(request))

    def encode(result: object) -> bytes:
        return bytes(wire.reply_for(method, result).SerializeToString())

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
