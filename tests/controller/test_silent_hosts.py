"""Pools that are silent, deleted or mistyped."""

import pytest

from poollet.api.compute import LEASE_NAMESPACE
from tests.lab.base import eventually
from tests.lab.cluster import Refusal
from tests.lab.controller import await_reason, await_status, fleet

QUICK = {"heartbeat_interval": "500ms", "heartbeat_lease_duration": "4s"}
TINY = {"machineClassRef": {"name": "tiny"}}


def test_a_dead_hosts_fleet_is_unknown_and_its_machines_can_be_deleted(make_host, api, registry):
    host = make_host(**QUICK).start()
    root = {"name": "root", "localDisk": {"image": registry.idler}}
    member = {"volumes": [root], "networkInterfaces": [api.nic("eth0", "10.0.0.5")]}
    api.put("MachineDeployment", "web", spec=fleet(1, machine=member))
    await_reason(api, "MachineDeployment", "web", "Complete")
    (name,) = (each["metadata"]["name"] for each in api.list("Machine"))
    guest = host.guest(name)

    host.kill()
    assert "nobody knows of 1" in await_reason(api, "MachineDeployment", "web", "PoolOffline")
    assert api.get("MachineDeployment", "web")["status"]["availableReplicas"] == 0
    api.await_state(name, "Unknown")
    assert api.condition(name)["status"] == "Unknown"
    host.start()
    await_reason(api, "MachineDeployment", "web", "Complete")
    assert [each["metadata"]["name"] for each in api.list("Machine")] == [name]

    host.kill()
    api.delete("MachineDeployment", "web")
    api.await_condition(name, "If that host is off, say so by `poollet fence")
    api.delete("MachinePool", host.pool)
    api.await_gone("Machine", name)
    eventually(lambda: "machineRef" not in api.get("NetworkInterface", "eth0")["spec"])
    host.start()
    eventually(lambda: "Orphaned" in host.cli("machines").stdout)
    assert guest.domain.isActive()


def test_a_claim_outlasts_its_pool_while_the_agents_lease_holds(api):
    lease = {"holderIdentity": "alive", "leaseDurationSeconds": 3600}
    api.inside(LEASE_NAMESPACE).put("Lease", "deleted", spec=lease)
    claimed = {"claimRef": {"name": "gone", "uid": "u"}}
    api.put("Volume", "probe", spec=claimed)  # once it is free, the controller has seen all above
    eventually(lambda: "claimRef" not in api.get("Volume", "probe")["spec"])
    api.put("Volume", "held", {"labels": {"poollet.dev/pool": "deleted"}}, spec=claimed)
    api.put("Volume", "loose", spec=claimed)
    eventually(lambda: "claimRef" not in api.get("Volume", "loose")["spec"])
    assert "claimRef" in api.get("Volume", "held")["spec"]


def test_a_mistyped_pool_is_named_and_can_be_corrected_until_an_agent_has_it(host, api):
    api.put("Machine", "web", spec=TINY | {"machinePoolRef": {"name": "typo"}, "power": "Off"})
    assert api.await_condition("web", "there is no MachinePool typo")["reason"] == "PoolNotFound"
    eventually(lambda: "PoolNotFound" in dict(api.events("web")))
    api.patch("Machine", "web", spec={"machinePoolRef": {"name": host.pool}})
    api.await_state("web", "Shutdown")
    with pytest.raises(Refusal, match="can be set only once"):
        api.patch("Machine", "web", spec={"machinePoolRef": {"name": "typo"}})


def test_slips_in_classes_prefixes_and_networks_are_named(api):
    api.put("MachineClass", "plural", capabilities={"cpus": 2, "memory": "1Gi"})
    api.put("Machine", "web", spec={"machineClassRef": {"name": "plural"}})
    api.await_condition("web", "did you mean cpu for cpus?")

    api.put("Prefix", "root", spec={"prefix": "10.0.0.0/24"})
    for length, cause in (
        (-1, "is not between 0 and 128"),
        (8, "does not fit into root (10.0.0.0/24)"),
    ):
        api.put("Prefix", "child", spec={"parentRef": {"name": "root"}, "prefixLength": length})
        await_status(api, "Prefix", "child", "message", f"its prefixLength of {length} {cause}")
    api.put("Prefix", "child", spec={"parentRef": {"name": "root"}})
    await_status(api, "Prefix", "child", "phase", "Allocated")
    api.delete("Prefix", "root")
    eventually(lambda: "its deletion waits" in api.get("Prefix", "root")["status"]["message"])

    api.put("Network", "net", spec={"peerings": [{"name": "p", "networkRef": {"name": "other"}}]})
    await_status(api, "Network", "net", "peerings", [{"name": "p", "state": "Error"}])
