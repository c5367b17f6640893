import pytest

from poollet.api.compute import AGENT_FINALIZER
from tests.lab.base import eventually
from tests.lab.controller import await_status, ephemeral_nic, paper_pool

TINY = {"machineClassRef": {"name": "tiny"}}
VOLUME = {"name": "data", "ephemeral": {"volumeTemplate": {"metadata": {"labels": {"a": "b"}}}}}


def names(api, kind):
    return sorted(each["metadata"]["name"] for each in api.list(kind))


def test_devices_are_made_from_templates_and_go_with_their_entry_or_their_machine(api):
    api.put("Network", "net")
    api.put("Prefix", "four", spec={"prefix": "10.0.0.0/22"})
    api.put("Prefix", "six", spec={"prefix": "fd00::/64"})
    nics = [ephemeral_nic("eth0", "four", "six")]
    api.put("Machine", "web", spec=TINY | {"networkInterfaces": nics, "volumes": [VOLUME]})
    status = await_status(api, "NetworkInterface", "web-eth0", "state", "Available")
    assert status["ips"] == ["10.0.0.2", "fd00::2"]
    assert names(api, "Prefix") == ["four", "six", "web-eth0-0", "web-eth0-1"]
    assert api.get("Network", "net")["spec"]["providerID"].startswith("poollet://vni/")
    metadata = eventually(lambda: api.get("Volume", "web-data"))["metadata"]
    assert (metadata["labels"], metadata["ownerReferences"][0]["name"]) == ({"a": "b"}, "web")

    api.patch("Machine", "web", spec={"volumes": []})
    api.await_gone("Volume", "web-data")
    api.delete("Machine", "web")
    eventually(lambda: names(api, "Prefix") + names(api, "NetworkInterface") == ["four", "six"])
    eventually(lambda: not api.get("Prefix", "four")["status"].get("used"))


def test_a_nic_keeps_its_address_until_the_guest_lets_go(make_host, api):
    host = make_host(network_interface_plugin_name="bridge").start()
    api.put("Network", "net")
    api.put("Prefix", "four", spec={"prefix": "10.0.0.0/22"})
    guest = host.boot("web", nics=[ephemeral_nic("eth0", "four")])
    eventually(lambda: "10.0.0.2/22" in guest.run("ip addr"))
    guest.domain.suspend()
    host.edit("web", networkInterfaces=[])
    api.await_condition("web", "has not let go", "NetworkInterfacesReady")
    assert api.get("Prefix", "four")["status"]["used"] == ["10.0.0.2/32"]
    guest.domain.resume()
    api.await_gone("NetworkInterface", "web-eth0")


def test_an_object_that_merely_has_the_name_is_never_taken_over(host, api):
    api.nic("web-eth0", "10.0.0.5")
    host.machine("web", nics=[ephemeral_nic()], image=None, power="Off")
    api.await_condition("web", "was not made for Machine")
    eventually(lambda: "is not taken over" in str(api.events("web")))
    theirs = api.get("NetworkInterface", "web-eth0")
    assert "ownerReferences" not in theirs["metadata"]
    assert "machineRef" not in theirs["spec"]
    api.delete("NetworkInterface", "web-eth0")
    api.await_devices("web", "eth0")


def test_the_claim_of_a_deleted_machine_is_released_unless_its_agent_may_still_need_it(api):
    paper_pool(api, "host", {})
    uid = api.put("Machine", "web", spec=TINY)["metadata"]["uid"]
    claimed = {"claimRef": {"name": "web", "uid": uid}}
    api.put("Volume", "on-a-host", {"labels": {"poollet.dev/pool": "host"}}, spec=claimed)
    api.put("Volume", "loose", spec=claimed)
    api.delete("Machine", "web")
    eventually(lambda: "claimRef" not in api.get("Volume", "loose")["spec"])
    assert "claimRef" in api.get("Volume", "on-a-host")["spec"]
    api.delete("MachinePool", "host")
    eventually(lambda: "claimRef" not in api.get("Volume", "on-a-host")["spec"])


@pytest.mark.parametrize("deleted", [("Prefix", "web-eth0-0"), ("Machine", "web")])
def test_an_address_stays_taken_while_a_silent_hosts_guest_may_have_it(api, deleted):
    api.put("Network", "net")
    api.put("Prefix", "four", spec={"prefix": "10.0.0.0/24"})
    spec = TINY | {"networkInterfaces": [ephemeral_nic("eth0", "four")]}
    api.put("MachinePool", "silent", spec={})
    there = {"machinePoolRef": {"name": "silent"}}
    api.put("Machine", "web", {"finalizers": [AGENT_FINALIZER]}, spec=spec | there)
    await_status(api, "NetworkInterface", "web-eth0", "ips", ["10.0.0.2"])
    attached = {"name": "eth0", "state": "Attached", "networkInterfaceRef": {"name": "web-eth0"}}
    api.patch("Machine", "web", status={"machineID": "x://1", "networkInterfaces": [attached]})
    api.put("Machine", "second", spec=spec)  # once it is served, the controller knows of the above
    await_status(api, "NetworkInterface", "second-eth0", "ips", ["10.0.0.3"])

    api.send("DELETE", api.url(*deleted), {"propagationPolicy": "Foreground"})
    eventually(lambda: api.get("Prefix", "web-eth0-0")["metadata"]["deletionTimestamp"])
    api.put("Machine", "third", spec=spec)
    await_status(api, "NetworkInterface", "third-eth0", "ips", ["10.0.0.4"])
    api.delete("Machine", "web")
    api.patch("Machine", "web", metadata={"finalizers": None})
    eventually(lambda: "10.0.0.2/32" not in api.get("Prefix", "four")["status"]["used"])
    api.delete("MachinePool", "silent")


def test_a_copy_of_a_network_gets_a_number_of_its_own(api):
    api.put("Network", "original")
    spec = eventually(lambda: api.get("Network", "original").get("spec"))
    api.put("Network", "copy", spec=spec)
    eventually(lambda: api.get("Network", "copy")["spec"] != spec)
    assert api.get("Network", "original")["spec"] == spec
