"""Opens a cluster of one to other members, when `token create --control-plane` asks the daemon."""

import asyncio
import ipaddress
from collections.abc import Mapping

from aiohttp import web

from poollet.base.errors import Fatal, Restart
from poollet.base.http import why_not_listen
from poollet.base.options import Endpoint
from poollet.base.tasks import in_thread
from poollet.controlplane.control_plane import ControlPlane
from poollet.controlplane.etcd_versions import require_fit_for_members
from poollet.controlplane.membership import Membership
from poollet.options import ETCD_PEER_PORT, ETCD_PORT, RunOptions


class Opening:
    """`shared` are the options that each member needs too."""

    def __init__(
        self, control_plane: ControlPlane, how: RunOptions, name: str, shared: Mapping[str, object]
    ) -> None:
        self._control_plane = control_plane
        self._api = how.standalone_address
        self._name = name
        self._shared = shared
        self._is_done = asyncio.Event()

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/open-to-members", self._handle)]

    async def restart_when_done(self) -> None:
        await self._is_done.wait()
        raise Restart("the control plane is now open to other members")

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if self._control_plane.membership:
            return web.json_response(self._shared)
        try:
            await in_thread(self._open)
        except Fatal as error:
            return web.Response(status=409, text=str(error))
        try:
            response = web.json_response(self._shared)
            await response.prepare(request)
            await response.write_eof()
            return response
        finally:
            self._is_done.set()

    def _open(self) -> None:
        address = self._control_plane.public_ip
        if self._api.is_loopback or ipaddress.ip_address(address).is_loopback:
            raise Fatal(
                "no other host can reach the API: set `standalone-address: 0.0.0.0:6443` in the "
                "config file, or give `poollet run` --standalone-address 0.0.0.0:6443"
            )
        require_fit_for_members(self._control_plane.etcd_version)
        require_free_ports()
        Membership(self._name, self._api.port, {self._name: address}).save(
            self._control_plane.folder
        )


def require_free_ports(*more: int) -> None:
    for port in (ETCD_PORT, ETCD_PEER_PORT, *more):
        if cause := why_not_listen(Endpoint("", port)):
            raise Fatal(f"a member of the control plane needs port {port}: {cause}")
