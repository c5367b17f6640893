"""The agent's socket for the operator's commands. It lies in the private folder."""

from collections.abc import Mapping

import msgspec
from aiohttp import web

from iri.base.errors import Transient
from iri.service import RuntimeService
from poollet.api.compute import POOL_FIELD, Machine
from poollet.api.meta import Key
from poollet.kube.client import Kube, Scope
from poollet.machine.explain import explain
from poollet.options import AgentOptions


def admin_routes(
    kube: Kube, runtime: RuntimeService, options: AgentOptions, flags: Mapping[str, object]
) -> list[web.RouteDef]:
    async def find(name: str) -> Machine:
        namespace, _, name = name.rpartition("/")
        named = Scope.only(Key(namespace, name))
        here = Scope(namespace, f"{named.fields},{POOL_FIELD}={options.pool_name}")
        found = (await kube.list(Machine, here))[0] or (await kube.list(Machine, named))[0]
        if len(found) > 1:
            raise Transient(f"name one of {', '.join(str(each.key) for each in found[:10])}")
        if not found:
            raise Transient(f"the API has no Machine {name}")
        return found[0]

    async def handle(request: web.Request) -> web.Response:
        try:
            explanation = await explain(kube, runtime, options, await find(request.query["name"]))
        except Transient as error:
            return web.Response(status=409, text=str(error))
        return web.Response(body=msgspec.json.encode(explanation))

    async def tell_flags(_: web.Request) -> web.Response:
        return web.json_response(flags)

    return [web.get("/explain", handle), web.get("/flags", tell_flags)]
