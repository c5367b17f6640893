"""Serves the host's trash."""

import contextlib
import datetime

import msgspec
from aiohttp import web
from msgspec.structs import replace

from iri.keys import MACHINE_NAME, MACHINE_NAMESPACE
from iri.ownership import is_orphan
from iri.service import NotFound, RuntimeService, Unsupported
from iri.snapshots import SnapshotStage
from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.machine.matching import machine_uid
from poollet.agent.machine.vm_calls import OUTLIVES_MACHINE
from poollet.agent.server.access import Access
from poollet.agent.server.diagnostics import as_http
from poollet.api.compute import DEFAULT_IGNITION_KEY, Machine
from poollet.api.core import Namespace, Secret
from poollet.api.meta import Key, Object, timestamp
from poollet.api.trash import TRASH_PATH, DeletedMachine
from poollet.kube.bundle import Bundle
from poollet.kube.errors import Denied
from poollet.serving.auth import refusal


class TrashServer:
    """The handlers that list, describe and purge deleted Machines."""

    def __init__(self, access: Access, runtime: RuntimeService) -> None:
        self._access = access
        self._runtime = runtime

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(TRASH_PATH, self._list, allow_head=False),
            web.get(TRASH_PATH + "/{id}", self._describe, allow_head=False),
            web.delete(TRASH_PATH + "/{id}", self._purge),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        with as_http():
            return _json(await self._open_to(request, "list", Machine))

    async def _describe(self, request: web.Request) -> web.Response:
        """The description holds its Machine's Secrets."""
        with as_http():
            entry = await self._asked_for(request, "get", Secret)
            vm = (await self._outliving()).get(entry.id)
            kept = await self._runtime.get_manifest(vm.metadata.id if vm else entry.id)
        if not kept.manifest:
            raise refusal(web.HTTPConflict, "its host has its disks, but never learned its objects")
        bundle = msgspec.json.decode(kept.manifest, type=Bundle)
        if ref := bundle.machine.spec.ignition_ref:
            secret = Secret(data={ref.key or DEFAULT_IGNITION_KEY: kept.ignition_data})
            bundle = replace(bundle, secrets={ref.name: secret} | bundle.secrets)
        return _json(bundle)

    async def _purge(self, request: web.Request) -> web.Response:
        with as_http():
            entry = await self._asked_for(request, "delete", Machine)
            if not entry.deleted_at:
                raise refusal(web.HTTPConflict, "its VM is still there: undelete it first")
            await self._runtime.purge_from_trash(entry.id)
        return web.Response()

    async def _asked_for(
        self, request: web.Request, verb: str, kind: type[Object]
    ) -> DeletedMachine:
        for each in reversed(await self._open_to(request, verb, kind)):
            if each.id == request.match_info["id"]:
                return each
        raise NotFound("the host's trash does not have it")

    async def _open_to(
        self, request: web.Request, verb: str, kind: type[Object]
    ) -> list[DeletedMachine]:
        """A namespace that was made anew may be another tenant's, who gets nothing of the last."""
        namespace = request.query.get("namespace", "")
        await self._access.require_right(request, verb, kind, namespace)
        entries = [each for each in await self._entries() if namespace in ("", each.namespace)]
        made_at = await self._creation_of(namespace) if entries else ""
        if all(each.deleted_at >= made_at for each in entries if each.deleted_at):
            return entries
        try:
            await self._access.require_right(request, verb, kind, "")
        except web.HTTPForbidden:
            return [each for each in entries if each.deleted_at >= made_at]
        return entries

    async def _creation_of(self, name: str) -> str:
        with contextlib.suppress(Denied):
            if namespace := await self._access.kube.get(Namespace, Key("", name)):
                return namespace.metadata.creation_timestamp or ""
        return ""

    async def _entries(self) -> list[DeletedMachine]:
        found = []
        with contextlib.suppress(Unsupported):
            for entry in await self._runtime.list_trash():
                deleted = DeletedMachine(
                    namespace=entry.labels.get(MACHINE_NAMESPACE, ""),
                    name=entry.labels.get(MACHINE_NAME, ""),
                    id=entry.id,
                    pool=self._access.pool_name,
                    deleted_at=_time(entry.deleted_at),
                    expires_at=_time(entry.expires_at),
                    size=entry.bytes_used,
                    snapshots=list(entry.snapshots),
                )
                found.append(deleted)
            for uid, vm in (await self._outliving()).items():
                snapshots = await self._runtime.list_snapshots(vm.metadata.id)
                deleted = DeletedMachine(
                    namespace=vm.metadata.labels[MACHINE_NAMESPACE],
                    name=vm.metadata.labels[MACHINE_NAME],
                    id=uid,
                    pool=self._access.pool_name,
                    snapshots=[each.id for each in snapshots if each.stage == SnapshotStage.READY],
                )
                found.append(deleted)
        return found

    async def _outliving(self) -> dict[str, iri.Machine]:
        """By the UID of the Machine, which went with its CRD."""
        return {
            machine_uid(vm): vm
            for vm in await self._runtime.list_machines()
            if OUTLIVES_MACHINE in vm.metadata.annotations
            and not vm.metadata.deleted_at
            and await is_orphan(self._runtime, vm)
        }


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def _time(seconds: int) -> str:
    return timestamp(datetime.datetime.fromtimestamp(seconds, datetime.UTC))
