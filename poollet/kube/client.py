"""Typed calls to the API."""

import random
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
import structlog

from poollet.api.meta import Key, Object, ObjectMeta
from poollet.base.errors import Stale
from poollet.kube.errors import ApiError, NotFound, error_for
from poollet.kube.transport import JSON, Transport

T = TypeVar("T", bound=Object)
D = TypeVar("D")
log = structlog.get_logger()

FIELD_MANAGER = "machinepoollet.ironcore.dev/field-owner"
MERGE_PATCH = "application/merge-patch+json"


@dataclass(frozen=True)
class Scope:
    """Which objects a list or a watch is about."""

    namespace: str = ""
    fields: str = ""
    labels: str = ""

    @classmethod
    def only(cls, key: Key) -> "Scope":
        name = key.name.translate({ord(c): "\\" + c for c in "\\,="})
        return cls(key.namespace, f"metadata.name={name}")

    @property
    def has_selector(self) -> bool:
        return bool(self.fields or self.labels)

    @property
    def query(self) -> dict[str, str]:
        return {"fieldSelector": self.fields, "labelSelector": self.labels}


class _ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    more: str = msgspec.field(default="", name="continue")


class _List(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Kube:
    """A connection to the API, with the informers that its users share."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.informers: dict[tuple[type[Object], Scope], Any] = {}

    async def get(self, kind: type[T], key: Key) -> T | None:
        """Asks the API itself. None means that it says that there is no such object."""
        if key.name in ("", ".", "..") or "/" in key.name or "%" in key.name:
            return None
        try:
            return _decode(await self.transport.request("GET", path_of(kind, key)), kind)
        except NotFound:
            return None

    async def require_latest(self, seen: Object) -> None:
        """Raises `Stale` unless the API has the object just as it was seen."""
        live = await self.get(type(seen), seen.key)
        if not live or live.metadata.resource_version != seen.metadata.resource_version:
            raise Stale(f"{seen} has changed")

    async def list(self, kind: type[T], scope: Scope = Scope()) -> tuple[list[T], str]:
        """The objects, and the version from which to watch."""
        path = path_of(kind, Key(scope.namespace, ""))
        objects = []
        more = ""
        while True:
            # With a selector, pages would make the API server read all of etcd, not its cache.
            paging = {} if scope.has_selector else {"limit": "1000", "continue": more}
            body = await self.transport.request(
                "GET", path, scope.query | paging, deadline=60, accept=_accept(kind, "List")
            )
            page = _decode(body, _List)
            objects += _readable_items(page, kind)
            more = page.metadata.more
            if not more:
                return objects, page.metadata.resource_version

    async def list_cached(self, kind: type[T], scope: Scope) -> tuple[Sequence[T], str]:
        """As `list`, from the API server's cache. It is quick, but may be behind by any time."""
        path = path_of(kind, Key(scope.namespace, ""))
        query = scope.query | {"resourceVersion": "0"}
        accept = _accept(kind, "List")
        body = await self.transport.request("GET", path, query, deadline=60, accept=accept)
        page = _decode(body, _List)
        return _readable_items(page, kind), page.metadata.resource_version

    async def glance(self, kind: type[T], scope: Scope = Scope()) -> Sequence[T]:
        """A quick list that may be behind, so only show it."""
        objects, _ = await self.list_cached(kind, scope)
        return objects

    async def version_of(self, kind: type[Object]) -> str:
        """The version from which to watch for what changes from now on."""
        path = path_of(kind, Key("", ""))
        accept = _accept(kind, "List")
        body = await self.transport.request("GET", path, {"limit": "1"}, accept=accept)
        return _decode(body, _List).metadata.resource_version

    async def watch(
        self, kind: type[T], scope: Scope, version: str
    ) -> AsyncIterator[tuple[str, str, T | None]]:
        """Gives the type, version and object of each event, and ends after about a minute."""
        path = path_of(kind, Key(scope.namespace, ""))
        seconds = random.randint(45, 75)
        query = scope.query | {
            "watch": "1",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        async for line in self.transport.lines(path, query, seconds + 5, _accept(kind)):
            event = _decode(line, _WatchEvent)
            if event.type == "ERROR":
                raise error_for(event.object, path)
            subject = None if event.type == "BOOKMARK" else _readable(event.object, kind)
            metadata = (subject or _decode(event.object, Object)).metadata
            yield event.type, metadata.resource_version, subject

    async def create(self, new: T, *, dry_run: bool = False) -> T:
        path = path_of(type(new), Key(new.metadata.namespace, ""))
        query = {"dryRun": "All"} if dry_run else None
        created = _decode(
            await self.transport.request("POST", path, query, manifest(new)), type(new)
        )
        if not dry_run and (informer := self.informers.get((type(new), Scope()))):
            informer.note_creation(created)
        return created

    async def patch(self, seen: T, patch: dict[str, Any], subresource: str = "") -> T:
        """A merge patch that fails with `Conflict` unless the object is still as it was seen."""
        unchanged = {"uid": seen.uid, "resourceVersion": seen.metadata.resource_version}
        body = patch | {"metadata": patch.get("metadata", {}) | unchanged}
        path = path_of(type(seen), seen.key, subresource)
        reply = await self.transport.request("PATCH", path, None, body, MERGE_PATCH)
        return self._written(_decode(reply, type(seen)))

    async def apply(self, wanted: T, manager: str = FIELD_MANAGER) -> T:
        return await self.apply_manifest(type(wanted), manifest(wanted), manager)

    async def apply_manifest(self, kind: type[T], wanted: dict[str, Any], manager: str) -> T:
        key = Key(wanted["metadata"].get("namespace", ""), wanted["metadata"]["name"])
        query = {"fieldManager": manager, "force": "true"}
        reply = await self.transport.request(
            "PATCH", path_of(kind, key), query, wanted, "application/apply-patch+yaml"
        )
        return self._written(_decode(reply, kind))

    async def install(self, manifests: Iterable[dict[str, Any]], manager: str) -> None:
        """Applies objects of any kind, in order."""
        for each in manifests:
            plural = re.sub("cys$", "cies", f"{each['kind'].lower()}s")
            kind = type("Any", (Object,), {"API_VERSION": each["apiVersion"], "PLURAL": plural})
            await self.apply_manifest(kind, each, manager)

    async def delete(self, seen: Object, *, unchanged: bool = False, dry_run: bool = False) -> None:
        """Spares another object that has taken the name since and, if asked, one that changed."""
        version = {"resourceVersion": seen.metadata.resource_version} if unchanged else {}
        body: dict[str, object] = {"preconditions": {"uid": seen.uid} | version} if seen.uid else {}
        if dry_run:
            body["dryRun"] = ["All"]
        try:
            await self.transport.request("DELETE", path_of(type(seen), seen.key), body=body or None)
        except NotFound:
            return

    async def review(self, group: str, kind: str, spec: object) -> dict[str, Any]:
        """Asks who someone is, or what they may do. Gives the answer's status."""
        version = f"{group}.k8s.io/v1"
        body = {"apiVersion": version, "kind": kind, "spec": spec}
        reply = await self.transport.request("POST", f"/apis/{version}/{kind.lower()}s", body=body)
        return dict(_decode(reply, dict)["status"])

    async def may(
        self, verb: str, group: str, resource: str, subresource: str = "", namespace: str = ""
    ) -> bool:
        """Whether our own user may. Without a namespace, in all of them."""
        asked = {"verb": verb, "group": group, "resource": resource}
        spec = {"resourceAttributes": asked | {"subresource": subresource, "namespace": namespace}}
        answer = await self.review("authorization", "SelfSubjectAccessReview", spec)
        return bool(answer.get("allowed"))

    def _written(self, written: T) -> T:
        for (kind, _), informer in self.informers.items():
            if kind is type(written):
                informer.note_write(written)
        return written


def path_of(kind: type[Object], key: Key, subresource: str = "") -> str:
    root = f"/apis/{kind.API_VERSION}" if kind.group() else "/api/v1"
    namespace = ("namespaces", key.namespace) if key.namespace else ()
    parts = (*namespace, kind.PLURAL, key.name, subresource)
    return "/".join([root, *(quote(part, safe="") for part in parts if part)])


def manifest(subject: Object) -> dict[str, Any]:
    content: dict[str, Any] = msgspec.to_builtins(subject)
    return {"apiVersion": subject.API_VERSION, "kind": subject.kind_name(), **content}


def named(key: Key, **more: Any) -> ObjectMeta:
    return ObjectMeta(namespace=key.namespace, name=key.name, **more)


def _accept(kind: type[Object], suffix: str = "") -> str:
    if kind.METADATA_ONLY:
        return f"{JSON};as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1,{JSON}"
    return JSON


def _decode(body: bytes | msgspec.Raw, kind: type[D]) -> D:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.DecodeError as error:
        raise ApiError(f"a {kind.__name__} from the API can't be read: {error}") from None


def _readable_items(page: _List, kind: type[T]) -> list[T]:
    subjects = (_readable(item, kind) for item in page.items or ())
    return [subject for subject in subjects if subject]


def _readable(body: msgspec.Raw, kind: type[T]) -> T | None:
    """One odd object must not hide all others."""
    try:
        return _decode(body, kind)
    except ApiError as error:
        log.warning("ignoring an object", name=str(_decode(body, Object).key), cause=str(error))
        return None
