"""An API server in memory, in the place of poollet's transport. It can lie in five ways."""

import asyncio
import copy
import json
import re

import msgspec

from poollet.api.meta import timestamp
from poollet.kube.errors import ApiError, error_for

_PATH = re.compile(
    r"/apis?/(?:[^/]+/)?v1\w*(?:/namespaces/[^/]+)?(?:/(\w+))?(?:/([^/]+))?(/status)?"
)
_DELETED = {"metadata": {"deletionTimestamp": "2000-01-01T00:00:00Z"}}
_SERVED = ("machines", "machinesnapshots")
_CLUSTER_WIDE = ("machineclasses", "machinepools", "backuptargets", "powerswitches")


def merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    result = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        result[key] = merged(result.get(key), value)
    return {key: value for key, value in result.items() if value is not None}


def plural(kind):
    return kind.lower() + ("es" if kind.endswith(("s", "ch")) else "s")


def selects(query, subject):
    def holds(selector, find):
        return all(find(key) == value for key, value in re.findall(r"([^,=]+)=([^,]*)", selector))

    def field(path):
        value = subject
        for key in path.split("."):
            value = (value or {}).get(key)
        return value

    return (
        subject is not None
        and holds(query.get("fieldSelector", ""), field)
        and holds(query.get("labelSelector", ""), subject["metadata"].get("labels", {}).get)
    )


class FakeApi:
    def __init__(self, effect):
        self._effect = effect
        self.objects = {}
        self.history = []  # (resource, before, after); its length is the resource version
        self._changed = asyncio.Event()
        self.on_change = lambda resource, before, after: None
        self.now = timestamp
        self.away = False
        self.fails_after = 0  # seconds, while it is away
        self.replies_to_lose = 0
        self.watches_held = False
        self.lists_behind_by = 0
        self._watch_epoch = 0

    # What users do.

    def list(self, kind):
        return [each for (resource, _), each in self.objects.items() if resource == plural(kind)]

    def get(self, kind, name):
        return self.objects.get((plural(kind), name))

    def create(self, kind, name, metadata=None, **content):
        given = metadata or {}
        metadata = {"name": name, "uid": f"uid-{len(self.history)}", "generation": 1, **given}
        metadata["creationTimestamp"] = self.now()
        if plural(kind) not in _CLUSTER_WIDE:
            metadata.setdefault("namespace", "default")
        self._store(plural(kind), name, {"metadata": metadata, **content})

    def patch(self, kind, name, **patch):
        if current := self.get(kind, name):
            self._store(plural(kind), name, merged(current, patch))

    def delete(self, kind, name):
        self.patch(kind, name, **_DELETED)

    def expire_watches(self):
        """What they have not delivered is lost."""
        self._watch_epoch += 1
        self.wake_watches()

    def rewind(self, version):
        """As a restore of etcd does. Its revision is raised, so that no version comes twice."""
        then = {(r, (b or a)["metadata"]["name"]): a for r, b, a in self.history[:version]}
        for key in sorted(then.keys() | self.objects.keys()):
            before, after = self.objects.pop(key, None), copy.deepcopy(then.get(key))
            if after:
                after["metadata"]["resourceVersion"] = str(len(self.history) + 1)
                self.objects[key] = after
            if before or after:
                self.history.append((key[0], before, after))
        self.expire_watches()

    def wake_watches(self):
        self._changed.set()
        self._changed = asyncio.Event()

    def _store(self, resource, name, after):
        before, after = self.objects.get((resource, name)), copy.deepcopy(after)
        if after == before:
            return before
        metadata = after["metadata"]
        metadata["resourceVersion"] = str(len(self.history) + 1)
        metadata["generation"] += before is not None and before.get("spec") != after.get("spec")
        gone = "deletionTimestamp" in metadata and not metadata.get("finalizers")
        self.objects[resource, name] = after
        if gone:
            del self.objects[resource, name]
        self.history.append((resource, before, None if gone else after))
        self.on_change(resource, before, after)
        self.wake_watches()
        return after

    # What poollet's transport does.

    async def request(self, method, path, query=None, body=None, content_type="", **_):
        await asyncio.sleep(0.002)
        if self.away:
            await asyncio.sleep(self.fails_after)
            raise ApiError("the API is away")
        resource, name, _ = _PATH.fullmatch(path).groups()
        if method != "GET":
            self._effect(f"{method} {path}")
        # Only a cache is filled from the past. A hand-over lists its namespace's claims from etcd.
        is_hand_over = "/namespaces/" in path and (query or {}).get("labelSelector")
        behind_by = 0 if is_hand_over else self.lists_behind_by
        answer = self._answer(method, resource, name, query or {}, body, behind_by)
        reply = json.dumps(answer).encode()
        await asyncio.sleep(0.002)
        if method != "GET" and self.replies_to_lose:
            self.replies_to_lose -= 1
            raise ApiError("the reply was lost")
        return reply

    def _answer(self, method, resource, name, query, body, behind_by):
        if not resource:
            return {"resources": [{"name": name, "verbs": ["create"]} for name in _SERVED]}
        if resource == "events":
            return {}
        if method == "POST":
            name = body["metadata"]["name"]
            if (resource, name) in self.objects:
                raise error_for(b"", name, 409)
            content = {key: body[key] for key in body.keys() - {"kind", "metadata"}}
            self.create(body["kind"], name, body["metadata"], **content)
            return self.objects[resource, name]
        if not name:
            version = max(0, len(self.history) - behind_by)
            then = {
                (b or a)["metadata"]["name"]: a
                for r, b, a in self.history[:version]
                if r == resource
            }
            items = [each for each in then.values() if selects(query, each)]
            return {"metadata": {"resourceVersion": str(version)}, "items": items}
        if not (current := self.objects.get((resource, name))):
            raise error_for(json.dumps({"details": {"name": name}}).encode(), name, 404)
        if method == "GET":
            return current
        if method == "DELETE":
            if not body["preconditions"].items() <= current["metadata"].items():
                raise error_for(b"", name, 409)
            return self._store(resource, name, merged(current, _DELETED))
        patch = msgspec.to_builtins(body)
        if patch["metadata"]["resourceVersion"] != current["metadata"]["resourceVersion"]:
            raise error_for(b"", name, 409)
        return self._store(resource, name, merged(current, patch))

    async def lines(self, path, query, *_):
        resource, version = _PATH.fullmatch(path)[1], int(query["resourceVersion"])
        epoch = self._watch_epoch
        while True:
            if self.away:
                raise ApiError("the API is away")
            if epoch != self._watch_epoch:
                yield b'{"type": "ERROR", "object": {"code": 410}}'
            if self.watches_held or version == len(self.history):
                await self._changed.wait()
                continue
            (changed, before, after), version = self.history[version], version + 1
            if changed == resource and selects(query, after):
                yield json.dumps({"type": "MODIFIED", "object": after}).encode()
            elif changed == resource and selects(query, before):
                last = merged(before, {"metadata": {"resourceVersion": str(version)}})
                yield json.dumps({"type": "DELETED", "object": last}).encode()
