"""Serves what is stored of Machines: the backups in a target, and their disks and files."""

import contextlib
from collections.abc import Iterator

import msgspec
import structlog
from aiohttp import web

from iri.service import Refused, RuntimeService
from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.machine.desired.restarts import as_request
from poollet.agent.server.access import Access
from poollet.agent.server.diagnostics import as_http, streamed
from poollet.agent.targets import Targets
from poollet.api.compute import MACHINE_PATH
from poollet.api.core import Secret
from poollet.api.snapshots import BACKUPS_PATH, Backup, BackupList, MachineSnapshot
from poollet.base.errors import Transient
from poollet.serving.auth import refusal

log = structlog.get_logger()

_MOST_AT_ONCE = 4  # each runs restic


class Stored:
    """The handlers of exports and of backups."""

    def __init__(self, access: Access, runtime: RuntimeService) -> None:
        self._access = access
        self._runtime = runtime
        self._targets = Targets(access.kube, runtime.open_target, access.pool_name)
        self._under_way = 0

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(MACHINE_PATH + "export", self._export, allow_head=False),
            web.get(BACKUPS_PATH, self._list, allow_head=False),
            web.get(BACKUPS_PATH + "/{id}", self._describe, allow_head=False),
            web.get(BACKUPS_PATH + "/{id}/export", self._export_backup, allow_head=False),
            web.delete(BACKUPS_PATH + "/{id}", self._delete),
        ]

    async def _export(self, request: web.Request) -> web.StreamResponse:
        key, user = await self._access.admit(request, "export")
        with as_http(key):
            vm_id = await self._access.vm_of(key)
        log.info("a snapshot is read", machine=str(key), user=user)
        snapshot_id = request.query.get("snapshot", "")
        return await self._send(
            request, extension.Stored(machine_id=vm_id, snapshot_id=snapshot_id)
        )

    async def _export_backup(self, request: web.Request) -> web.StreamResponse:
        """It takes the same right as the Machine's Secrets, which a disk may hold."""
        namespace = await self._access.admit_to_namespace(request, "get", Secret)
        backup_id = request.match_info["id"]
        with self._turn():
            target = await self._target(request)
        log.info("a backup is read", namespace=namespace, backup=backup_id)
        stored = extension.Stored(target=target, namespace=namespace, snapshot_id=backup_id)
        return await self._send(request, stored)

    async def _send(self, request: web.Request, stored: extension.Stored) -> web.StreamResponse:
        query = request.query
        if question := next((each for each in ("list", "kind", "file") if each in query), ""):
            chunks = self._runtime.read_files(stored, question, query[question])
        else:
            chunks = self._runtime.export_disk(
                stored, query.get("volume", ""), query.get("suffix", "")
            )
        return await streamed(request, chunks)

    async def _list(self, request: web.Request) -> web.Response:
        namespace = await self._access.admit_to_namespace(request, "list", MachineSnapshot)
        with self._turn():
            listed = await self._runtime.list_backups(await self._target(request), namespace)
        backups = [
            Backup(
                id=each.id,
                name=each.name,
                machine=each.machine_name,
                vm=each.machine_id,
                taken_at=as_request(each.taken_at),
                consistency=each.consistency,
            )
            for each in listed.backups
        ]
        body = msgspec.json.encode(BackupList(backups=backups, gap=listed.gap))
        return web.Response(body=body, content_type="application/json")

    async def _describe(self, request: web.Request) -> web.Response:
        """The description holds its Machine's Secrets."""
        namespace = await self._access.admit_to_namespace(request, "get", Secret)
        with self._turn():
            target = await self._target(request)
            body = await self._runtime.describe_backup(target, namespace, request.match_info["id"])
        return web.Response(body=body, content_type="application/json")

    async def _delete(self, request: web.Request) -> web.Response:
        namespace = await self._access.admit_to_namespace(request, "delete", MachineSnapshot)
        with self._turn():
            target = await self._target(request)
            await self._runtime.delete_backup(target, namespace, request.match_info["id"])
        return web.Response()

    async def _target(self, request: web.Request) -> extension.Target:
        asked = request.match_info
        return await self._targets.find(asked["target"], asked["namespace"], for_backup=False)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        if self._under_way >= _MOST_AT_ONCE:
            raise refusal(web.HTTPTooManyRequests, "too many others are asking for backups")
        self._under_way += 1
        try:
            yield
        except Refused as error:
            raise refusal(web.HTTPConflict, str(error)) from None
        except Transient as error:
            raise refusal(web.HTTPServiceUnavailable, str(error)) from None
        finally:
            self._under_way -= 1
