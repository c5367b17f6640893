import datetime
import json
import os
from collections import Counter

import pytest

from poollet.api.compute import LEASE_NAMESPACE
from tests.lab.base import eventually, unique
from tests.lab.controller import await_status, paper_pool, refusing_updates
from tests.lab.invariants import Vigil

GPU = {"key": "gpu", "effect": "NoSchedule"}


def unbound(api, name, size="tiny", **spec):
    api.put("Machine", name, spec={"machineClassRef": {"name": size}, **spec})


def pool_of(api, name):
    return eventually(lambda: api.get("Machine", name)["spec"]["machinePoolRef"]["name"])


def test_a_machine_goes_to_the_ready_pool_with_most_room_that_it_may_use(api):
    paper_pool(api, "small", {"tiny": 5}, {"disk": "ssd"})
    paper_pool(api, "large", {"tiny": 10})
    paper_pool(api, "tainted", {"tiny": 20}, taints=[GPU])
    paper_pool(api, "silent", {"tiny": 30}, ready="Unknown")
    unbound(api, "probe", machinePoolSelector={"no": "such"})
    api.await_condition("probe", "0 of 4 pools: 3 do not match its selector, 1 is not Ready")
    unbound(api, "plain")
    unbound(api, "choosy", machinePoolSelector={"disk": "ssd"})
    unbound(api, "tolerant", tolerations=[{"key": "gpu", "operator": "Exists"}])
    pools = [pool_of(api, name) for name in ("plain", "choosy", "tolerant")]
    assert pools == ["large", "small", "tainted"]


def test_a_machine_that_fits_nowhere_says_why_and_is_bound_once_it_fits(api):
    for name in ("one", "two"):
        paper_pool(api, name, {"small": 0})
    paper_pool(api, "three", {"small": 9}, taints=[GPU])
    unbound(api, "web", "small")
    said = api.await_condition(
        "web", '0 of 3 pools: 2 have no capacity for "small", 1 has taint gpu'
    )
    assert said["reason"] == "Unschedulable"
    paper_pool(api, "two", {"small": 1})
    assert pool_of(api, "web") == "two"


def test_a_small_host_takes_several_machines_and_then_names_cpus_and_the_option(api, make_host):
    host = make_host(cpu_overcommit=None).start()
    room = 4 * os.cpu_count()
    api.put("MachineClass", "speck", capabilities={"cpu": 1, "memory": "32Mi"})
    eventually(lambda: host.allocatable("speck") == room)
    for number in range(room):
        host.machine(f"m{number}", image=None, size="speck", power="Off")
    eventually(lambda: host.allocatable("speck") == 0)
    unbound(api, "more", "speck")
    api.await_condition("more", "too little free cpu (stopped Machines count too; --cpu-overcommit")
    api.send("DELETE", api.url("Machine"))
    eventually(lambda: api.list("Machine") == [])
    api.delete("MachineClass", "speck")


def test_an_empty_pool_name_is_none_and_an_annotation_holds_a_machine_back(api):
    paper_pool(api, "host", {"tiny": 5})
    spec = {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": ""}}
    api.put("Machine", "web", {"annotations": {"poollet.dev/hold": "not yet"}}, spec=spec)
    api.await_condition("web", "holds it: not yet")
    api.patch("Machine", "web", metadata={"annotations": None})
    assert pool_of(api, "web") == "host"


def test_a_machine_whose_binding_is_refused_says_so_and_keeps_no_room(api):
    unbound(api, "frozen")
    with refusing_updates(api, "Machine", "frozen"):
        unbound(api, "web")
        api.await_condition("web", "0 of 0 pools")
        paper_pool(api, "host", {"tiny": 1})
        assert pool_of(api, "web") == "host"
        paper_pool(api, "other", {"tiny": 1})
        api.await_condition("frozen", "it can't be bound")
    assert pool_of(api, "frozen") == "other"


def test_a_burst_of_two_classes_overfills_no_host_even_over_a_restart(api, controller):
    for name in ("left", "right"):
        paper_pool(api, name, {"tiny": 6, "small": 3})
    for number in range(12):
        unbound(api, f"web-{number}", ("tiny", "small")[number % 2])
        if number == 5:
            controller.kill()
    controller.start()

    def cpus_by_pool():
        used = Counter()
        for each in api.list("Machine"):
            assert each["spec"].get("machinePoolRef") or each["status"]["conditions"]
            pool = each["spec"].get("machinePoolRef", {}).get("name")
            used[pool] += 1 + (each["spec"]["machineClassRef"]["name"] == "small")
        return used

    used = eventually(cpus_by_pool)
    assert 5 <= used["left"] <= 6
    assert 5 <= used["right"] <= 6


def test_a_silent_pool_gets_no_machines_and_loses_none(make_host, api):
    host = make_host(heartbeat_interval="500ms", heartbeat_lease_duration="3s").start()
    guest = (vigil := Vigil(host)).over("web")
    host.kill()
    await_status(api, "MachinePool", host.pool, "state", "Offline")
    assert host.pool_status()["conditions"][0]["status"] == "Unknown"
    unbound(api, "next")
    api.await_condition("next", "0 of 1 pool: 1 is not Ready")
    host.start()
    assert (pool_of(api, "next"), host.guest("web").id) == (host.pool, guest.id)
    vigil.assert_all()


def test_maintenance_loses_nothing_and_no_execute_evicts(make_host, api, virt):
    host = make_host().start()
    guest = host.boot("web", tolerations=[{"key": "retired", "operator": "Exists"}])
    guest.run("echo precious | dd of=/dev/vda conv=fsync")
    host.machine("other", power="Off")
    api.await_state("other", "Shutdown")
    taints = [{"key": "maintenance", "effect": "NoSchedule"}]
    api.patch("MachinePool", host.pool, spec={"taints": taints})
    host.edit("web", power="Off")
    api.await_state("web", "Shutdown")
    host.kill()
    virt.libvirtd().kill()
    host.start(topology_zone_label="new")  # so that it applies its pool again
    assert api.get("MachinePool", host.pool)["spec"]["taints"] == taints
    host.edit("web", power="On")
    assert host.guest("web").await_boot(2).run("head -n1 /dev/vda") == "precious"

    api.patch(
        "MachinePool", host.pool, spec={"taints": [{"key": "retired", "effect": "NoExecute"}]}
    )
    eventually(lambda: api.get("Machine", "other")["spec"]["power"] == "Off")
    assert api.get("Machine", "web")["spec"]["power"] == "On"
    assert len(virt.domain_ids()) == 2


def test_a_machine_goes_where_its_networks_are(api):
    offers = {"roomy": "lan,ovn", "wired": f"lan,ovn,lan:br0:{api.namespace}", "cloudy": "lan,ovn"}
    for room, (name, offer) in zip((20, 5, 5), offers.items(), strict=True):
        paper_pool(
            api, name, {"tiny": room}, {"poollet.dev/ovn": "true"} if name == "cloudy" else {}
        )
        api.patch("MachinePool", name, metadata={"annotations": {"poollet.dev/networks": offer}})
    unbound(api, "probe", machinePoolSelector={"no": "such"})
    api.await_condition("probe", "0 of 3 pools")
    for name, plugin in (("office", "lan"), ("cloud", "ovn")):
        settings = {"poollet.dev/plugin": plugin} | {"poollet.dev/bridge": "br0"}
        api.put("Network", name, {"annotations": settings})
        unbound(api, name, networkInterfaces=[api.nic(name, network=name)])
    assert [pool_of(api, name) for name in ("office", "cloud")] == ["wired", "cloudy"]


def test_a_machine_with_an_imported_image_goes_only_to_a_pool_that_has_it(api):
    def has(pool, images):
        annotations = {"poollet.dev/imported-images": images}
        api.patch("MachinePool", pool, metadata={"annotations": annotations})

    for name, room in (("roomy", 20), ("stocked", 5)):
        paper_pool(api, name, {"tiny": room})
        has(name, "")
    unbound(api, "disk", volumes=[{"name": "root", "localDisk": {"image": "os"}}])
    api.await_condition("disk", '2 do not have the imported image "os:latest"')
    has("stocked", "os:latest,setup:1")
    assert pool_of(api, "disk") == "stocked"

    named = {"annotations": {"poollet.dev/profile": "pc"}}
    api.put("Machine", "cd", named, spec={"machineClassRef": {"name": "tiny"}})
    api.await_condition("cd", "MachineProfile pc does not exist")
    api.put("MachineProfile", "pc", spec={"cdroms": [{"name": "cd", "image": "setup:1"}]})
    assert pool_of(api, "cd") == "stocked"
    unbound(api, "url", volumes=[{"name": "root", "localDisk": {"image": "https://a.example/b"}}])
    assert pool_of(api, "url") == "roomy"


@pytest.mark.slow
def test_after_a_restore_of_etcd_a_machine_goes_to_the_pool_that_has_its_vm(api):
    """It is as if the API had lost its pool, and had its hosts' Leases from long ago."""
    held = {"annotations": {"poollet.dev/hold": "until it is old"}}
    made = api.put("Machine", "web", held, spec={"machineClassRef": {"name": "tiny"}})["metadata"]
    made_at = datetime.datetime.fromisoformat(made["creationTimestamp"])
    eventually(lambda: (datetime.datetime.now(datetime.UTC) - made_at).seconds > 41, every=1)
    leases, roomy, its_own = api.inside(LEASE_NAMESPACE), unique("roomy"), unique("own")
    paper_pool(api, roomy, {"tiny": 9})
    paper_pool(api, its_own, {"tiny": 1})
    leases.put("Lease", its_own, spec={"renewTime": "2020-01-01T00:00:00.000000Z"})
    api.patch("Machine", "web", metadata={"annotations": None})
    api.await_condition("web", f"it waits for pool {its_own}, which may have its VM")

    report = {"poollet.dev/host-report": json.dumps({"vms": {"its-vm": made["uid"]}})}
    renewed = {"renewTime": "2020-01-01T00:00:10.000000Z"}
    leases.put("Lease", its_own, {"annotations": report}, spec=renewed)
    assert (
        eventually(lambda: api.get("Machine", "web")["spec"]["machinePoolRef"])["name"] == its_own
    )
