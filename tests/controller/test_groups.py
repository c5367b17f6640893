"""MachineGroups, hooks, spreading and bootstrap values. The test plays the hosts."""

import base64
import json

import pytest
from cryptography import x509

from poollet.api.compute import LEASE_NAMESPACE, MAX_MIGRATIONS
from poollet.base.pki import Identity
from tests.lab.base import eventually, unique
from tests.lab.cluster import Refusal
from tests.lab.controller import (
    Controller,
    await_reason,
    await_status,
    ephemeral_nic,
    fleet,
    paper_pool,
)
from tests.lab.host import empty_disk

LEAVING = "poollet.dev/leaving"
HOOK = {"command": ["/leave"]}


@pytest.fixture
def pools(api):
    """Two are in one zone."""
    names = [unique("pool") for _ in range(3)]
    for name, zone, room in zip(names, "aab", (90, 50, 10), strict=True):
        paper_pool(api, name, {"tiny": room}, {"zone": zone})
    return names


@pytest.fixture
def own_pools(api):
    """A drain would wait for what other tests' fleets put there."""
    names = [unique("pool") for _ in range(3)]
    for name in names:
        paper_pool(api, name, {"tiny": 9}, taints=[{"key": api.namespace, "effect": "NoSchedule"}])
    return names


def one_in_each(api):
    tolerations = [{"key": api.namespace, "operator": "Exists"}]
    return {"beforeRemoval": HOOK, "spread": {}, "machine": {"tolerations": tolerations}}


def machines(api):
    return {each["metadata"]["name"]: each for each in api.list("Machine")}


def uid(api, name):
    return machines(api)[name]["metadata"]["uid"]


def notes(api, name):
    return api.get("Machine", name)["metadata"].get("annotations", {})


def run(api, *names, state="Running"):
    for name in names:
        eventually(lambda name=name: machines(api)[name]["spec"]["machinePoolRef"])
        api.patch("Machine", name, status={"state": state, "observedGeneration": 1})


def replaced(api, name, old):
    return eventually(lambda: uid(api, name) != old and uid(api, name))


def pass_hook(api, name):
    leave = json.loads(eventually(lambda: notes(api, name)[LEAVING]))
    api.patch(
        "Machine", name, metadata={"annotations": {"poollet.dev/hook-passed": leave["request"]}}
    )
    return leave["occasion"]


def waits(api, text, reason="Rolling", kind="MachineGroup"):
    eventually(lambda: text in await_reason(api, kind, "db", reason))


def ask_to_stop(api, name):
    pool = api.get("Machine", name)["spec"]["machinePoolRef"]["name"]
    api.put("PoolDrain", pool, spec={"machinePoolRef": {"name": pool}, "stop": True})
    eventually(lambda: "poollet.dev/asks-to-stop" in notes(api, name))


def started_group(api, replicas=3, **more):
    api.put("MachineGroup", "db", spec=fleet(replicas, **more))
    run(api, *(f"db-{number}" for number in range(replicas)))
    await_reason(api, "MachineGroup", "db", "Complete")


def test_members_start_in_order_and_are_replaced_one_at_a_time_through_crashes(
    api, pools, controller
):
    api.put("Network", "net")
    api.put("Prefix", "net", spec={"prefix": "10.0.0.0/24"})
    data = {"volumeTemplate": {"spec": {"resources": {"storage": "1Gi"}}}}
    machine = {
        "networkInterfaces": [ephemeral_nic("eth0", "net")],
        "volumes": [{"name": "data", "ephemeral": data}],
    }

    def devices():
        listed = (*api.list("NetworkInterface"), *api.list("Volume"), *api.list("Prefix"))
        return {each["metadata"]["uid"] for each in listed}

    api.put("MachineGroup", "db", spec=fleet(3, machine=machine))
    for number in range(3):
        waits(api, f"db-{number} is not available yet")
        assert len(machines(api)) == number + 1
        run(api, f"db-{number}")
    await_reason(api, "MachineGroup", "db", "Complete")
    eventually(lambda: len(devices()) == 10)
    kept = devices()

    old = {name: uid(api, name) for name in machines(api)}
    data["volumeTemplate"]["spec"]["resources"]["storage"] = "2Gi"
    api.put("MachineGroup", "db", spec=fleet(3, "2", machine))
    for name in ("db-2", "db-1", "db-0"):
        replaced(api, name, old.pop(name))
        controller.kill()
        controller.start()
        waits(api, f"{name} is not available yet")
        assert all(uid(api, other) == old[other] for other in old)
        run(api, name)
    await_reason(api, "MachineGroup", "db", "Complete")
    assert api.get("Volume", "db-1-data")["spec"]["resources"] == {"storage": "2Gi"}

    api.patch("MachineGroup", "db", spec={"replicas": 1})
    eventually(lambda: list(machines(api)) == ["db-0"])
    assert devices() == kept
    api.patch("MachineGroup", "db", spec={"whenScaled": "Delete"})
    eventually(lambda: len(devices()) == 4)
    api.delete("MachineGroup", "db")
    eventually(lambda: not machines(api) and len(devices()) == 1)


def test_a_bad_template_costs_one_member_and_going_back_mends_it(api, pools):
    started_group(api)
    old = uid(api, "db-2")
    api.put("MachineGroup", "db", spec=fleet(3, "bad"))
    bad = replaced(api, "db-2", old)
    waits(api, "2 of 3 members are available; db-2 is not available yet")
    api.put("MachineGroup", "db", spec=fleet(3))
    replaced(api, "db-2", bad)
    run(api, "db-2")
    await_reason(api, "MachineGroup", "db", "Complete")


def test_a_member_that_was_there_returns_while_an_earlier_one_is_down(api, pools):
    started_group(api)
    run(api, "db-0", state="Pending")
    old = uid(api, "db-1")
    api.delete("Machine", "db-1")
    replaced(api, "db-1", old)


def test_a_new_leader_waits_for_the_hook_that_the_last_one_asked_for(
    api, cluster, pools, controller
):
    elected = {"leader_elect": None, "leader_election_namespace": "poollet-system"}
    controller.kill()
    second = Controller(cluster, **elected)
    try:
        with Controller(cluster, **elected).started() as first:
            second.launch().await_log("waiting to lead")
            started_group(api, beforeRemoval=HOOK)
            old = {name: uid(api, name) for name in machines(api)}
            api.put("MachineGroup", "db", spec=fleet(3, "2", beforeRemoval=HOOK))
            asked = eventually(lambda: notes(api, "db-2")[LEAVING])
            first.stop()
        second.await_log("the controllers run")
        pass_hook(api, "db-2")
        replaced(api, "db-2", old.pop("db-2"))
        waits(api, "db-2 is not available yet")
        assert json.loads(asked)["occasion"] == "replace"
        assert all(uid(api, name) == old[name] and LEAVING not in notes(api, name) for name in old)
    finally:
        second.kill()
        controller.start()


def test_a_fenced_hosts_member_is_replaced_unless_its_data_is_there(api, pools):
    for name, data in (("db", [empty_disk("data", "4Mi")]), ("web", [])):
        root = {"name": "root", "localDisk": {"image": "any"}}
        spec = fleet(1, name, {"volumes": [root, *data]}, beforeRemoval=HOOK)
        spec["selector"]["matchLabels"] = spec["template"]["metadata"]["labels"] = {"app": name}
        api.put("MachineGroup", name, spec=spec)
        run(api, f"{name}-0")
        api.patch("Machine", f"{name}-0", status={"machineID": f"libvirt://{name}"})
    old = machines(api)
    lost = {each["spec"]["machinePoolRef"]["name"] for each in old.values()}
    for pool in lost:
        api.inside(LEASE_NAMESPACE).put("Lease", pool, spec={"leaseDurationSeconds": 1})
        api.patch("MachinePool", pool, metadata={"annotations": {"poollet.dev/fenced": "never"}})

    replaced(api, "web-0", old["web-0"]["metadata"]["uid"])
    assert notes(api, "web-0")["poollet.dev/shuts-out"] == "true"
    api.await_condition("db-0", "is lost with the fenced pool")
    assert uid(api, "db-0") == old["db-0"]["metadata"]["uid"]
    api.delete("Machine", "db-0")  # which is no word about its data
    heir = replaced(api, "db-0", old["db-0"]["metadata"]["uid"])
    api.await_condition("db-0", "is lost with the fenced pool")
    api.patch("Machine", "db-0", metadata={"annotations": {"poollet.dev/discard-disks": "true"}})
    api.delete("Machine", "db-0")
    replaced(api, "db-0", heir)
    assert "poollet.dev/inherits-disks" not in notes(api, "db-0")
    run(api, "db-0", "web-0")
    assert lost.isdisjoint(m["spec"]["machinePoolRef"]["name"] for m in machines(api).values())


def with_local_data(api, pools, *volumes, replicas=2, version="1", **machine):
    for pool in pools:
        api.patch("MachinePool", pool, metadata={"annotations": {MAX_MIGRATIONS: "2"}})
    machine["volumes"] = [empty_disk(name, "4Mi") for name in volumes]
    api.put("MachineGroup", "db", spec=fleet(replicas, version, machine, beforeRemoval=HOOK))


def started_with_local_data(api, pools):
    with_local_data(api, pools, "data")
    for name in ("db-0", "db-1"):
        run(api, name)
        api.patch("Machine", name, status={"machineID": f"libvirt://{name}"})
    await_reason(api, "MachineGroup", "db", "Complete")


def test_a_member_that_is_scaled_away_amid_its_replacement_keeps_its_disk_and_device(api, pools):
    started_with_local_data(api, pools)
    old = uid(api, "db-1")
    with_local_data(api, pools, "cache", "data")
    eventually(lambda: notes(api, "db-1")[LEAVING])
    with_local_data(api, pools, "cache", "data", replicas=1)
    eventually(lambda: '"delete"' in notes(api, "db-1")[LEAVING])
    pass_hook(api, "db-1")
    replaced(api, "db-1", old)
    keeper = api.get("Machine", "db-1")["spec"]
    assert keeper["power"] == "Off"
    assert notes(api, "db-1")["poollet.dev/inherits-disks"]
    assert [each["device"] for each in keeper["volumes"]] == ["odb", "oda"]


def test_no_member_is_taken_for_a_pool_that_lacks_its_disks(api, pools):
    started_with_local_data(api, pools)
    old = machines(api)["db-1"]
    other = next(each for each in pools if each != old["spec"]["machinePoolRef"]["name"])
    with_local_data(api, pools, "data", machinePoolRef={"name": other})
    waits(api, "migrate it first", "Invalid")
    assert "deletionTimestamp" not in machines(api)["db-1"]["metadata"]


def test_what_the_api_refuses_shows_and_holds_the_rollout(api, pools):
    data = {"volumeTemplate": {"spec": {"resources": {"storage": "1Gi"}}}}
    machine = {"volumes": [{"name": "data", "ephemeral": data}]}
    started_group(api, 1, machine=machine)
    old = uid(api, "db-0")
    data["volumeTemplate"]["metadata"] = {"labels": {"no label": ""}}
    api.put("MachineGroup", "db", spec=fleet(1, machine=machine))
    waits(api, "db-0-data can't be changed", "Invalid")
    assert uid(api, "db-0") == old
    data["volumeTemplate"]["metadata"] = {"labels": {"label": ""}}
    api.put("MachineGroup", "db", spec=fleet(1, machine=machine))
    replaced(api, "db-0", old)


def test_a_groups_rollout_and_a_drain_take_turns(api, own_pools):
    started_group(api, **one_in_each(api))
    old = {name: uid(api, name) for name in machines(api)}
    api.put("MachineGroup", "db", spec=fleet(3, "2", **one_in_each(api)))
    waits(api, "db-2 is leaving")
    ask_to_stop(api, "db-0")
    assert pass_hook(api, "db-2") == "replace"
    replaced(api, "db-2", old["db-2"])
    assert LEAVING not in notes(api, "db-0")

    run(api, "db-2")
    assert pass_hook(api, "db-0") == "stop"
    waits(api, "db-0 is leaving")
    assert "deletionTimestamp" not in api.get("Machine", "db-1")["metadata"]
    pool = api.get("Machine", "db-0")["spec"]["machinePoolRef"]["name"]
    eventually(lambda: api.get("Machine", "db-0")["spec"]["power"] == "Off")
    api.patch("MachinePool", pool, spec={"taints": None})
    api.patch("Machine", "db-0", spec={"power": "On"})
    generation = api.get("Machine", "db-0")["metadata"]["generation"]
    api.patch("Machine", "db-0", status={"observedGeneration": generation})
    assert pass_hook(api, "db-1") == "replace"
    assert LEAVING not in notes(api, "db-0")


def test_a_deployments_drain_takes_only_what_it_can_spare_and_holds_its_rollout(api, own_pools):
    more = {"maxSurge": 0, "maxUnavailable": 1, **one_in_each(api)}
    api.put("MachineDeployment", "db", spec=fleet(3, **more))
    first, second, third = eventually(lambda: len(machines(api)) == 3 and sorted(machines(api)))
    run(api, first, second, third)
    await_reason(api, "MachineDeployment", "db", "Complete")
    ask_to_stop(api, first)
    assert pass_hook(api, first) == "stop"
    ask_to_stop(api, second)

    api.put("MachineDeployment", "db", spec=fleet(3, "2", **more))
    eventually(lambda: api.get("Machine", first)["metadata"]["deletionTimestamp"])
    await_reason(api, "MachineDeployment", "db", "Rolling")
    assert sorted(machines(api)) == [first, second, third]
    eventually(lambda: json.loads(notes(api, first)[LEAVING])["occasion"] == "delete")
    pass_hook(api, first)
    api.await_gone("Machine", first)
    assert LEAVING not in notes(api, second) | notes(api, third)


def test_a_fleet_spreads_over_zones_also_when_it_shrinks(api, pools):
    def zones():
        placed = (each["spec"]["machinePoolRef"]["name"] for each in machines(api).values())
        return sorted("b" if pool == pools[2] else "a" for pool in placed)

    api.put("MachineDeployment", "db", spec=fleet(6, spread={"over": "zone"}))
    eventually(lambda: zones() == list("aaabbb"))
    api.patch("MachineDeployment", "db", spec={"replicas": 2})
    eventually(lambda: zones() == list("ab"))
    api.patch("MachineDeployment", "db", spec={"replicas": 3, "spread": {"atMost": 1}})
    eventually(lambda: "as many of its fleet as" in str(api.list("Machine")))
    api.patch("MachineDeployment", "db", spec={"spread": {"over": "pools"}})
    eventually(lambda: zones() == list("aab"))
    assert len({str(each["spec"]["machinePoolRef"]) for each in machines(api).values()}) == 3


def test_members_know_each_other_and_share_what_is_generated_once(api, pools):
    api.put("Network", "net")
    api.put("Prefix", "net", spec={"prefix": "10.0.0.0/24"})
    sources = {
        "NUMBER": {"memberRef": {"field": "number"}},
        "ADDRESS": {"memberRef": {"field": "address"}},
        "PEERS": {"groupRef": {"each": "$(name)=$(address)", "separator": " "}},
        "CPUS": {"classRef": {"resource": "cpu", "name": "small"}},
        "MEMORY": {"classRef": {"resource": "memory"}},
        "GPUS": {"classRef": {"resource": "nvidia.com/gpu"}},
        "KEY": {"randomKey": {"secret": "shared", "length": 40}},
        "CA": {"authority": {"secret": "ca"}},
        "PEM": {"certificate": {"authority": "ca", "hosts": ["node$(NUMBER).test"]}},
    }
    bootstrap = {
        "document": json.dumps({name: f"$({name})" for name in sources}),
        "values": [{"name": name, "valueFrom": source} for name, source in sources.items()],
    }
    machine = {"networkInterfaces": [ephemeral_nic("eth0", "net")]}
    started_group(api, 2, machine=machine, bootstrap=bootstrap, startAtOnce=True)

    def told(name):
        secret = api.get("Machine", name)["spec"]["ignitionRef"]["name"]
        data = eventually(lambda: (api.get("Secret", secret) or {})["data"]["ignition.yaml"])
        return json.loads(base64.b64decode(data))

    first, second = told("db-0"), told("db-1")
    assert first["PEERS"] == second["PEERS"] == f"db-0={first['ADDRESS']} db-1={second['ADDRESS']}"
    assert [second[name] for name in ("NUMBER", "CPUS", "MEMORY", "GPUS")] == ["1", "2", "160", "0"]
    assert (first["KEY"], first["CA"], len(first["KEY"])) == (second["KEY"], second["CA"], 40)
    assert "PRIVATE" not in first["CA"]
    certificate = Identity.parse(second["PEM"].encode()).certificate
    certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(first["CA"].encode()))
    hosts = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert [str(each.value) for each in hosts] == ["db-1", second["ADDRESS"], "node1.test"]

    old = uid(api, "db-1")
    api.delete("Machine", "db-1")
    replaced(api, "db-1", old)
    assert told("db-1") | {"PEM": ""} == second | {"PEM": ""}

    api.put("MachineDeployment", "db", spec=fleet(1, bootstrap=bootstrap))
    waits(api, "NUMBER is only for a MachineGroup", "Invalid", "MachineDeployment")


def test_what_a_group_can_not_do_is_said(api, pools):
    with pytest.raises(Refusal, match="part of host names"):
        api.put("MachineGroup", "a.b", spec=fleet(1))
    started_group(api, 1, machine={"networkInterfaces": [ephemeral_nic(network="one")]})
    old = uid(api, "db-0")
    machine = {"networkInterfaces": [ephemeral_nic(network="two")]}
    api.put("MachineGroup", "db", spec=fleet(1, machine=machine))
    waits(api, "is on Network one, and stays so", "Invalid")
    assert uid(api, "db-0") == old


def test_a_drain_fails_if_a_guest_that_it_has_stopped_runs_again(api, own_pools):
    for name in ("a", "b"):
        spec = {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": own_pools[0]}}
        api.put("Machine", name, spec=spec)
    run(api, "a", "b")
    api.put(
        "PoolDrain", own_pools[0], spec={"machinePoolRef": {"name": own_pools[0]}, "stop": True}
    )

    def has_stopped(name):
        eventually(lambda: api.get("Machine", name)["spec"].get("power") == "Off")
        api.patch("Machine", name, status={"state": "Shutdown", "observedGeneration": 2})

    has_stopped("a")
    eventually(lambda: "is stopped" in str(api.get("PoolDrain", own_pools[0])["status"]))
    api.patch("Machine", "a", spec={"power": "On"})
    has_stopped("b")
    (ready,) = await_status(api, "PoolDrain", own_pools[0], "phase", "Failed")["conditions"]
    assert f"still has {api.namespace}/a" in ready["message"]
