"""The agent's socket for the operator's commands. It lies in the private folder."""

from collections.abc import Mapping

import msgspec
from aiohttp import web

from poollet.agent.server.diagnostics import Explain
from poollet.api.compute import POOL_FIELD, Machine
from poollet.api.meta import Key
from poollet.api.reasons import MachineReason
from poollet.base.errors import Transient
from poollet.kube.client import Kube, Scope
from poollet.options import AgentOptions


def admin_routes(
    kube: Kube,
    options: AgentOptions,
    explain: Explain,
    flags: Mapping[str, object],
) -> list[web.RouteDef]:
    async def find(key: Key) -> Machine:
        """Without a namespace, a Machine of this pool goes before its namesakes."""
        named = Scope.only(key)
        here = Scope(key.namespace, f"{named.fields},{POOL_FIELD}={options.pool_name}")
        found, _ = await kube.list(Machine, here)
        if not found:
            found, _ = await kube.list(Machine, named)
        if len(found) > 1:
            raise Transient(f"name one of {', '.join(str(each.key) for each in found[:10])}")
        if not found:
            raise Transient(f"the API has no Machine {key.name}")
        return found[0]

    async def handle(request: web.Request) -> web.Response:
        try:
            machine = await find(Key.parse(request.query["name"]))
            explanation = await explain(machine)
        except Transient as error:
            return web.Response(status=409, text=str(error))
        return web.Response(body=msgspec.json.encode(explanation))

    async def get_flags(_: web.Request) -> web.Response:
        return web.json_response(flags)

    async def get_pool(_: web.Request) -> web.Response:
        return web.json_response(options.pool_name)

    async def get_successor(request: web.Request) -> web.Response:
        """The Machine that has got another copy of that VM, after a fence."""
        try:
            machines, _ = await kube.list(Machine, Scope(request.query["namespace"]))
        except Transient as error:
            return web.Response(status=409, text=str(error))
        has_it = (
            str(each.key)
            for each in machines
            if each.status.vm_id == request.query["vm"]
            and each.ready.reason != MachineReason.VM_MISSING
        )
        return web.json_response(next(has_it, ""))

    return [
        web.get("/explain", handle),
        web.get("/flags", get_flags),
        web.get("/pool", get_pool),
        web.get("/successor", get_successor),
    ]
