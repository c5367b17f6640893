import asyncio

from poollet.agent.machine.desired import recent_networks
from poollet.agent.machine.desired.recent_networks import RecentNetworks
from poollet.api.core import Secret
from poollet.api.meta import Key, Need, Object, ObjectMeta
from poollet.api.networks.networking import Network

NETWORK = Need(Network, Key("prod", "net"))
INPUTS = {NETWORK: "as it was read", Need(Secret, Key("prod", "boot")): "secret"}


def machine(uid="one", version="1"):
    return Object(metadata=ObjectMeta(name="web", uid=uid, resource_version=version))


async def test_only_networks_are_kept_and_only_for_that_version_of_that_machine():
    recent = RecentNetworks()
    recent.keep(machine(), INPUTS)
    assert recent.of(machine()) == {NETWORK: "as it was read"}
    assert recent.of(machine(version="2")) == {}
    assert recent.of(machine(uid="another")) == {}


async def test_they_are_soon_forgotten_however_often_they_are_kept(monkeypatch):
    monkeypatch.setattr(recent_networks, "_KEPT_FOR", 0.01)
    recent = RecentNetworks()
    recent.keep(machine(), INPUTS)
    async with asyncio.timeout(60):
        while kept := recent.of(machine()):
            recent.keep(machine(), kept)
            await asyncio.sleep(0)
