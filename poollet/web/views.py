"""What pages read. Each takes the user's login and the request's query, and gives JSON's stuff."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from poollet.api.compute import MachinePool
from poollet.api.core import Event, Namespace, ResourceQuota
from poollet.api.meta import Object
from poollet.api.networks.networking import Network
from poollet.api.profiles import MachineProfile
from poollet.api.quotas import USED
from poollet.api.snapshots import BackupTarget, MachineSnapshot, SnapshotSchedule
from poollet.api.storage import VolumeClass
from poollet.base.errors import Fatal
from poollet.client.data import schedules, snapshots, stored, trash
from poollet.client.data.backups import backups_for
from poollet.client.images import imported
from poollet.client.images.aliases import aliases_in
from poollet.client.session import Session
from poollet.client.showing import details_of
from poollet.kube.client import Scope
from poollet.kube.errors import Forbidden, NotServed
from poollet.web.actions import ACTIONS, RIGHTS, Right
from poollet.web.logins import Login

T = TypeVar("T", bound=Object)
Query = Mapping[str, str]
_MOST_EVENTS = 30


async def me(login: Login, _: Query) -> object:
    place = {"scope": login.scope, "namespace": login.session.namespace}
    return {"user": login.user, "actions": ACTIONS, **place}


async def rights(login: Login, query: Query) -> object:
    """The actions that the user may take in a namespace."""
    namespace = query.get("namespace", login.scope)
    distinct = list(set(RIGHTS.values()))
    answers = await asyncio.gather(*(may(login.session, each, namespace) for each in distinct))
    return [name for name, right in RIGHTS.items() if answers[distinct.index(right)]]


async def may(session: Session, right: Right, namespace: str = "") -> bool:
    verb, kind, subresource = right
    scope = namespace if kind.NAMESPACED else ""
    return await session.kube.may(verb, kind.group(), kind.PLURAL, subresource, scope)


async def choices(login: Login, query: Query) -> object:
    """Suggestions for forms. What the user may not list is left out."""
    session = login.session
    namespace = query.get("namespace") or session.namespace
    kinds: dict[str, type[Object]] = {
        "pools": MachinePool,
        "namespaces": Namespace,
        "networks": Network,
        "profiles": MachineProfile,
        "volumeClasses": VolumeClass,
        "targets": BackupTarget,
    }
    lists = await asyncio.gather(*(_visible(session, kind, namespace) for kind in kinds.values()))
    found = {name: [e.name for e in listed] for name, listed in zip(kinds, lists, strict=True)}
    if not found["targets"]:  # a tenant may not list them
        refs = [e.spec.target_ref for e in await _visible(session, SnapshotSchedule, namespace)]
        taken = await _visible(session, MachineSnapshot, namespace)
        refs += [each.spec.backup.target_ref for each in taken if each.spec.backup]
        found["targets"] = sorted({each.name for each in refs if each})
    own = [row.name for row in await imported.rows(session)]
    return found | {"images": list(dict.fromkeys([*own, *await aliases_in(session)]))}


async def machine(login: Login, query: Query) -> object:
    session = login.session
    found = await session.machine(query["machine"])
    about = Scope(found.key.namespace, f"involvedObject.uid={found.uid}")
    details, events = await asyncio.gather(
        details_of(session, found), _visible(session, Event, scope=about)
    )
    events.sort(key=lambda each: (each.last_timestamp or "", each.name), reverse=True)
    return {
        "details": details,
        "events": [
            {"time": e.last_timestamp, "warning": e.type == "Warning", "message": e.message}
            for e in events[:_MOST_EVENTS]
        ],
        "history": login.history.of(found.key),
    }


async def snapshots_of(login: Login, query: Query) -> object:
    found = await snapshots.snapshots_of(
        login.session, await login.session.machine(query["machine"])
    )
    return list(map(snapshots.row_of, found))


async def backups(login: Login, query: Query) -> object:
    """Without a Machine's name, those of the whole namespace."""
    name = query["machine"]
    listed = await (await backups_for(login.session, name, query["target"], "")).all()
    own = [e for e in listed.backups if login.session.key(name).name in ("", e.machine)]
    return {"backups": own, "gap": listed.gap}


def stored_in(login: Login, query: Query) -> contextlib.AbstractAsyncContextManager[stored.Stored]:
    if not query["snapshot"]:
        raise Fatal("name a snapshot or a backup")
    return stored.opened(login.session, query["machine"], query["snapshot"], query["from"], 60)


async def files(login: Login, query: Query) -> object:
    async with stored_in(login, query) as source:
        return await source.entries(query["path"])


async def schedules_of(login: Login, _: Query) -> object:
    return await schedules.rows_in(login.session, login.scope)


async def deleted(login: Login, _: Query) -> object:
    return (await trash.list_trash(login.session, login.scope))._asdict()


async def quotas(login: Login, _: Query) -> object:
    rows = []
    for quota in await _visible(login.session, ResourceQuota, login.scope):
        noted = (
            pair.partition("=") for pair in quota.metadata.annotations.get(USED, "").split(",")
        )
        used = quota.status.used | {name: amount for name, _, amount in noted}
        rows += [
            {"namespace": quota.key.namespace, "name": name, "used": used.get(name), "limit": limit}
            for name, limit in quota.spec.hard.items()
        ]
    return rows


async def _visible(
    session: Session, kind: type[T], namespace: str = "", scope: Scope | None = None
) -> list[T]:
    with contextlib.suppress(Forbidden, NotServed):
        return (await session.kube.list(kind, scope or Scope(namespace * kind.NAMESPACED)))[0]
    return []


VIEWS: dict[str, Callable[[Login, Query], Awaitable[Any]]] = {
    "me": me,
    "rights": rights,
    "choices": choices,
    "machine": machine,
    "snapshots": snapshots_of,
    "backups": backups,
    "files": files,
    "schedules": schedules_of,
    "trash": deleted,
    "quotas": quotas,
}
