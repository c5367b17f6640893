"""A Machine that can't run says why, delays no other, and starts once the cause is gone."""

import os

from tests.lab.base import eventually, unique


def says_why(api, name, reason, text):
    assert api.await_condition(name, text)["reason"] == reason
    eventually(lambda: any(r == reason and text in m for r, m in api.events(name)))
    assert api.status(name)["state"] == "Pending"


def test_for_its_class(host, api):
    size = unique("late")
    host.idler("web", size=size)
    says_why(api, "web", "MachineClassNotReady", f"MachineClass {size} does not exist")
    api.put("MachineClass", size, capabilities={"cpu": "500m", "memory": "2e8"})
    assert host.guest("web").domain.info()[3] == 1


def test_for_its_secret_and_the_key_in_it(host, api):
    host.idler("web", ignitionRef={"name": "boot", "key": "config"})
    says_why(api, "web", "IgnitionNotReady", f"Secret {api.namespace}/boot does not exist")
    host.idler("other")
    api.await_state("other", "Running")
    api.secret("boot", {"wrong": b"{}"})
    says_why(api, "web", "IgnitionNotReady", 'has no key "config"')
    api.secret("boot", {"config": b"{}"})
    api.await_state("web", "Running")


def test_for_its_nic_then_its_network_then_its_prefix(host, api):
    host.idler("web", nics=[{"name": "eth0", "networkInterfaceRef": {"name": "nic"}}])
    says_why(api, "web", "NetworkInterfaceNotReady", "/nic does not exist")
    ephemeral = {"ephemeral": {"prefixTemplate": {"spec": {"prefixLength": 32}}}}
    nic = api.put(
        "NetworkInterface", "nic", spec={"networkRef": {"name": "net"}, "ips": [ephemeral]}
    )
    api.await_condition("web", "/net does not exist")
    api.put("Network", "net")
    api.await_condition("web", "/nic-0 does not exist")
    api.put("Prefix", "nic-0", spec={"prefix": "10.0.0.9/32"})
    api.await_condition("web", "does not belong to NetworkInterface")
    owner = {
        "apiVersion": nic["apiVersion"],
        "kind": nic["kind"],
        "name": "nic",
        "controller": True,
    }
    owner["uid"] = nic["metadata"]["uid"]
    api.patch("Prefix", "nic-0", metadata={"ownerReferences": [owner]})
    api.await_condition("web", "is not Allocated")
    api.patch("Prefix", "nic-0", status={"phase": "Allocated"})
    api.await_state("web", "Running")


def test_for_room(make_host, api):
    host = make_host(cpu_overcommit=round(1.5 / os.cpu_count(), 4)).start()
    host.machine("first", power="Off")
    api.await_state("first", "Shutdown")
    host.machine("second")
    says_why(api, "second", "NoRoom", "too little free cpu")
    api.delete("Machine", "first")
    api.await_state("second", "Running")


def test_for_its_image(host, api, registry):
    name = unique("late")
    host.machine("web", image=f"{registry.address}/{name}:v1")
    says_why(api, "web", "PrepareFailed", "the registry has no such image")
    host.machine("other")
    api.await_state("other", "Running")
    registry.push_guest(name)
    api.await_state("web", "Running")
