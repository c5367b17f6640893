import contextlib

import requests

from tests.lab.base import eventually, free_ports
from tests.lab.cluster import Refusal
from tests.lab.controller import Controller, await_status


def child(api, name, parent="parent", **spec):
    api.put("Prefix", name, spec={"parentRef": {"name": parent}, **spec})


def cut(api, name):
    await_status(api, "Prefix", name, "phase", "Allocated")
    return api.get("Prefix", name)["spec"]["prefix"]


def test_a_full_parent_is_reported_and_a_freed_address_is_used_again(api):
    api.put("Prefix", "parent", spec={"prefix": "10.0.0.0/29"})
    for name in "abcde":
        child(api, name, prefixLength=32)
    assert sorted(cut(api, name) for name in "abcde") == [f"10.0.0.{n}/32" for n in range(2, 7)]
    child(api, "late")
    full = "its parent is full: no address is free in parent (10.0.0.0/29)"
    await_status(api, "Prefix", "late", "message", full)
    freed = cut(api, "c")
    api.delete("Prefix", "c")
    assert cut(api, "late") == freed


def test_ranges_are_cut_by_selector_by_name_and_from_each_other(api):
    for name, prefix in (("four", "10.0.0.0/16"), ("six", "fd00::/48")):
        api.put("Prefix", name, {"labels": {"use": "vms"}}, spec={"prefix": prefix})
    selector = {"matchExpressions": [{"key": "use", "operator": "In", "values": ["vms"]}]}
    spec = {"parentSelector": selector, "ipFamily": "IPv6", "prefixLength": 64}
    api.put("Prefix", "subnet", spec=spec)
    child(api, "address", "subnet")
    child(api, "exact", "four", prefix="10.0.7.0/24")
    assert [cut(api, n) for n in ("subnet", "address", "exact")] == [
        "fd00::/64",
        "fd00::2/128",
        "10.0.7.0/24",
    ]
    child(api, "again", "four", prefix="10.0.7.9/32")
    taken = "10.0.7.9/32 is taken, reserved or outside of four (10.0.0.0/16)"
    await_status(api, "Prefix", "again", "message", taken)

    api.delete("Prefix", "subnet")  # it stays for as long as something is cut from it
    api.put("Prefix", "next", spec=spec)
    assert cut(api, "next") == "fd00:0:0:1::/64"
    api.delete("Prefix", "address")
    api.await_gone("Prefix", "subnet")


def test_an_address_that_a_nic_or_an_orphan_has_is_not_handed_out(api, make_host):
    api.put("Prefix", "parent", spec={"prefix": "10.9.0.0/24"})
    host = make_host(network_interface_plugin_name="bridge").start()
    host.idler("lost", nics=[api.nic("lost", "10.9.0.2")])
    api.await_state("lost", "Running")
    api.nic("literal", "10.9.0.3")
    leases = api.inside("ironcore-machinepool-lease")
    eventually(lambda: "10.9.0.2" in str(leases.get("Lease", host.pool)))
    host.kill()
    for kind in ("Machine", "NetworkInterface"):
        api.delete(kind, "lost")
        eventually(lambda kind=kind: is_removed_by_force(api, kind, "lost"))
    child(api, "new")
    assert cut(api, "new") == "10.9.0.4/32"


def is_removed_by_force(api, kind, name):
    with contextlib.suppress(Refusal):
        api.patch(kind, name, metadata={"finalizers": None})
    return not api.get(kind, name)


def test_two_prefixes_that_are_each_others_parent_still_go(api):
    api.put("Prefix", "parent", spec={"prefix": "10.0.0.0/24"})
    child(api, "inner", prefix="10.0.0.0/24")
    cut(api, "inner")
    child(api, "parent", "inner", prefix="10.0.0.0/24")
    for name in ("parent", "inner"):
        api.delete("Prefix", name)
    eventually(lambda: api.list("Prefix") == [])


def test_no_address_is_given_twice_by_two_controllers_that_crash(api, cluster, controller):
    api.put("Prefix", "parent", spec={"prefix": "10.0.0.0/24"})
    with Controller(cluster).started() as rival:
        for number in range(60):
            child(api, f"p{number}")
            if number % 3 == 2:
                api.delete("Prefix", f"p{number - 2}")
            if number in (20, 40):
                (victim := rival if number == 20 else controller).kill()
                victim.launch()
        cuts = [cut(api, f"p{number}") for number in range(60) if number % 3]
    assert len(set(cuts)) == 40
    eventually(lambda: sorted(api.get("Prefix", "parent")["status"]["used"]) == sorted(cuts))


def test_one_controller_leads_and_both_tell_their_health(cluster):
    health, metrics = free_ports(2)
    elected = {"leader_elect": None, "leader_election_namespace": "poollet-system"}
    told = {"health_probe_bind_address": f"127.0.0.1:{health}", "metrics_secure": "false"}
    second = Controller(cluster, **elected, **told, metrics_bind_address=f"127.0.0.1:{metrics}")
    try:
        with Controller(cluster, **elected).started() as first:
            second.launch().await_log("waiting to lead")
            assert requests.get(f"http://127.0.0.1:{health}/readyz").ok
            assert "the controllers run" not in second.log
            first.stop()
        second.await_log("the controllers run")
        assert 'controller="scheduler"' in requests.get(f"http://127.0.0.1:{metrics}/metrics").text
    finally:
        second.kill()
