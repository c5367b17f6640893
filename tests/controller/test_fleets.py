"""No host runs these Machines: the tests say when one is Running."""

import base64
import json

from poollet.api.meta import timestamp
from tests.e2e.test_commands import kubectl
from tests.lab.base import eventually
from tests.lab.controller import await_reason, await_status, fleet, paper_pool

DEPLOYMENT = "MachineDeployment"


def machines(api, version=None):
    """By name, oldest first."""
    listed = sorted(api.list("Machine"), key=lambda each: each["metadata"]["creationTimestamp"])
    return {
        m["metadata"]["name"]: m
        for m in listed
        if version in (None, m["metadata"]["labels"].get("version"))
    }


def await_machines(api, count, version=None):
    eventually(lambda: len(machines(api, version)) == count)
    return list(machines(api, version))


def run(api, *names):
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": timestamp()}
    for name in names:
        api.patch("Machine", name, status={"state": "Running", "conditions": [ready]})


def bound(replicas, version="1", **more):
    """So that the scheduler leaves their status alone."""
    return fleet(replicas, version, {"machinePoolRef": {"name": "nowhere"}}, **more)


def roll(api, version, replicas):
    """Runs each new Machine, until the rollout is complete."""

    def complete():
        new = machines(api, version)
        run(api, *(name for name, each in new.items() if each["status"]["state"] != "Running"))
        return len(new) == replicas and machines(api).keys() == new.keys()

    eventually(complete)
    await_reason(api, DEPLOYMENT, "web", "Complete")


def test_a_set_replaces_scales_and_keeps_the_oldest_that_run(api, cluster):
    api.put("Machine", "stranger", {"labels": {"app": "web"}}, spec=bound(1)["template"]["spec"])
    api.put("MachineSet", "web", spec=bound(2))
    gone, old = await_machines(api, 2, "1")
    made = api.get("Machine", old)["metadata"]["creationTimestamp"]
    eventually(lambda: timestamp() > made)
    api.delete("Machine", gone)
    here = f"--namespace={api.namespace}"
    kubectl(cluster.kubeconfig, "scale", here, "machineset/web", "--replicas=3")
    _, idle, new = await_machines(api, 3, "1")
    run(api, old, new)
    await_status(api, "MachineSet", "web", "readyReplicas", 2)
    assert kubectl(cluster.kubeconfig, "get", here, "machinesets").split()[5:9] == [
        "web",
        "3",
        "3",
        "2",
    ]
    for replicas, leaving in ((2, idle), (1, new)):
        api.patch("MachineSet", "web", spec={"replicas": replicas})
        api.await_gone("Machine", leaving)
    kubectl(cluster.kubeconfig, "wait", here, "--for=condition=Ready", "machineset/web")

    api.patch("Machine", old, metadata={"labels": {"app": "quarantined"}})
    await_machines(api, 2, "1")
    api.delete("MachineSet", "web")
    eventually(lambda: machines(api).keys() == {"stranger", old})


def test_a_set_never_overshoots_though_its_controller_is_killed_midway(api, controller):
    before = len(controller.writes())
    api.put("MachineSet", "web", spec=bound(150))
    eventually(lambda: machines(api), every=0)
    controller.kill()
    controller.start()
    await_status(api, "MachineSet", "web", "replicas", 150)
    assert len(machines(api)) == 150
    # None was deleted. Their status is written, since their pool does not exist.
    to_machines = [path for path in controller.writes()[before:] if "/machines/" in path]
    assert all(path.endswith("/status") for path in to_machines)
    api.delete("MachineSet", "web")
    eventually(lambda: not machines(api), every=0.3)


def test_a_rollout_that_stalls_costs_nothing_and_going_back_reuses_the_set(api):
    api.put(DEPLOYMENT, "web", spec=bound(3))
    roll(api, "1", 3)
    first = machines(api).keys()
    api.put(
        DEPLOYMENT, "web", spec=bound(3, "broken", progressDeadlineSeconds=2, maxUnavailable="50%")
    )
    await_reason(api, DEPLOYMENT, "web", "ProgressDeadlineExceeded", "Progressing")
    assert (machines(api, "1").keys(), len(machines(api, "broken"))) == (first, 1)
    api.put(DEPLOYMENT, "web", spec=bound(3))
    await_reason(api, DEPLOYMENT, "web", "Complete")
    assert (machines(api).keys(), len(api.list("MachineSet"))) == (first, 2)

    api.put(DEPLOYMENT, "web", spec=bound(4, "2", paused=True, revisionHistoryLimit=1))
    await_reason(api, DEPLOYMENT, "web", "Paused")
    await_machines(api, 4, "1")
    assert len(api.list("MachineSet")) == 2
    api.patch(DEPLOYMENT, "web", spec={"paused": False})
    roll(api, "2", 4)
    versions = lambda: sorted(s["metadata"]["labels"]["version"] for s in api.list("MachineSet"))  # noqa: E731
    eventually(lambda: versions() == ["1", "2"])


def test_a_machine_counts_only_once_it_has_run_for_its_time(api):
    api.put(DEPLOYMENT, "web", spec=bound(1, minReadySeconds=3600))
    run(api, *await_machines(api, 1))
    assert await_status(api, DEPLOYMENT, "web", "readyReplicas", 1)["availableReplicas"] == 0
    api.patch(DEPLOYMENT, "web", spec={"minReadySeconds": 2})
    await_reason(api, DEPLOYMENT, "web", "Complete")


def test_a_flawed_spec_says_why_and_makes_nothing(api):
    api.put("MachineSet", "odd", spec=bound(1) | {"selector": {"matchLabels": {"app": "db"}}})
    api.put(DEPLOYMENT, "web", spec=bound(1, bootstrap={"document": "#cloud-config\na: [\n"}))
    split = {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["x,web"]}]}
    api.put("MachineSet", "split", spec=bound(1) | {"selector": split})
    assert "no label can have" in await_reason(api, "MachineSet", "split", "Invalid")
    assert "selector does not match" in await_reason(api, "MachineSet", "odd", "Invalid")
    assert "can't be used: line 3" in await_reason(api, DEPLOYMENT, "web", "Invalid")
    assert machines(api) == {}


def test_a_set_whose_machines_are_refused_does_not_try_them_all(api, controller):
    spec = bound(5000)
    spec["template"]["metadata"]["labels"]["version"] = "no label"
    api.put("MachineSet", "web", spec=spec)
    eventually(lambda: "be created: Machine" in str(api.events("web")))
    api.delete("MachineSet", "web")
    assert sum(f"{api.namespace}/machines" in path for path in controller.writes()) < 1000


def test_a_set_waits_while_its_pool_would_evict_each_new_machine(api):
    paper_pool(api, "nowhere", {}, taints=[{"key": "drain", "effect": "NoExecute"}])
    api.put("MachineSet", "web", spec=bound(1))
    assert "has the NoExecute taint drain" in await_reason(api, "MachineSet", "web", "Invalid")
    api.patch("MachinePool", "nowhere", spec={"taints": None})
    assert await_machines(api, 1)


def test_each_machine_gets_a_secret_of_its_own_which_goes_with_it(api, controller):
    values = [
        {"name": "HOST", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "key"}}},
        {"name": "BOTH", "value": "$(HOST):$(KEY)"},
    ]
    document = '{"ignition": {"version": "3.4.0"}, "said": ["$(BOTH)", "$$(KEY) $(OTHER)"]}'
    api.put("MachineSet", "web", spec=bound(2, bootstrap={"document": document, "values": values}))
    names = await_machines(api, 2)
    eventually(lambda: "keys does not exist" in str(api.events(names[0])))
    api.secret("keys", {"key": b'sesame", "x": "$(HOST)'})
    for name, machine in machines(api).items():
        secret = eventually(lambda m=machine: api.get("Secret", m["spec"]["ignitionRef"]["name"]))
        said = json.loads(base64.b64decode(secret["data"]["ignition.yaml"]))["said"]
        assert said == [f'{name}:sesame", "x": "$(HOST)', "$(KEY) $(OTHER)"]
    api.delete("Machine", names[0])
    api.await_gone("Secret", f"{names[0]}-bootstrap")
    assert "sesame" not in controller.log + str(api.list("Event"))
