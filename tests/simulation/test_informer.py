import asyncio

import pytest

from poollet.api.compute import MachineClass
from poollet.api.meta import Key
from poollet.kube.client import Kube, Scope
from poollet.kube.informer import watching
from tests.simulation.fake_api import FakeApi

SMALL = Key("", "small")


class LaggingCache(FakeApi):
    """Only a list that asks for the cache is from the past."""

    async def request(self, method, path, query=None, *more, **options):
        self.lists_behind_by = int((query or {}).get("resourceVersion") == "0")
        return await super().request(method, path, query, *more, **options)


@pytest.mark.parametrize("writer", ["another", "itself"])
async def test_a_new_list_never_takes_a_cache_back_to_an_older_version(writer):
    api, heard = LaggingCache(lambda _: None), asyncio.Queue()
    api.create("MachineClass", SMALL.name)
    kube, edit = Kube(api), {"metadata": {"labels": {"edited": "yes"}}}
    async with watching(kube, MachineClass, heard.put_nowait, Scope.only(SMALL)) as informer:
        await heard.get()
        if writer == "itself":
            api.watches_held = True
            await kube.patch(informer.get(SMALL), edit)
        else:
            api.patch("MachineClass", SMALL.name, **edit)
        await heard.get()
        api.expire_watches()
        listed = await heard.get()
    assert listed.subject.metadata.labels == {"edited": "yes"}
