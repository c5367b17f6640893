"""Stands between an agent and a runtime, and notes each call as it is on the wire."""

import contextlib
from typing import NamedTuple

import grpc

from tests.lab.base import entered


class Call(NamedTuple):
    method: str
    request: bytes
    response: bytes


@contextlib.asynccontextmanager
async def _forwarding(runtime, socket):
    calls = []

    class Forward(grpc.GenericRpcHandler):
        def service(self, details):
            async def handle(request, context):
                responses = b""
                try:
                    async for response in channel.unary_stream(details.method)(request):
                        responses = response
                        yield response
                except grpc.aio.AioRpcError as error:
                    await context.abort(error.code(), error.details())
                calls.append(Call(details.method.rpartition("/")[2], request, responses))

            return grpc.unary_stream_rpc_method_handler(handle)

    options = [("grpc.default_authority", "localhost")]
    async with grpc.aio.insecure_channel(f"unix:{runtime}", options) as channel:
        server = grpc.aio.server(handlers=[Forward()])
        server.add_insecure_port(f"unix:{socket}")
        await server.start()
        try:
            yield calls
        finally:
            await server.stop(None)


def wiretap(runtime, socket):
    return entered(lambda: _forwarding(runtime, socket))
