"""What a stolen host certificate opens."""

import re

import pytest

from poollet.api.compute import LEASE_NAMESPACE, POOLS_GROUP
from poollet.api.networks.chassis import GATEWAY
from tests.lab.base import eventually, unique
from tests.lab.cluster import Refusal, pool_user
from tests.lab.controller import await_reason, paper_pool
from tests.lab.ovn import policy
from tests.lab.standalone import User


def may(action):
    try:
        action()
    except Refusal:
        return False
    return True


def reads(host, api, name):
    return may(lambda: host.inside(api.namespace).get("Secret", name))


def machine_on(api, name, pool, **spec):
    spec |= {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": pool}}
    return api.put("Machine", name, spec=spec)


@pytest.fixture
def thief(cluster, api):
    pool = unique("stolen")
    paper_pool(api, pool, {}, taints=[{"key": "kept", "effect": "NoSchedule"}])
    host = cluster.client(pool_user(pool), POOLS_GROUP).inside(api.namespace)
    host.pool = pool
    eventually(lambda: not may(lambda: host.list("Secret")))
    eventually(lambda: may(lambda: host.list("Machine")))
    return host


def test_a_host_reads_only_the_secrets_of_its_own_machines(api, thief):
    for name in ("boot", "luks", "others", "unused"):
        api.secret(name, {"key": b"secret"})
    api.put("Volume", "data", spec={"encryption": {"secretRef": {"name": "luks"}}})
    volumes = [{"name": "data", "volumeRef": {"name": "data"}}]
    machine_on(api, "other", "elsewhere", ignitionRef={"name": "others"})
    machine_on(api, "own", thief.pool, ignitionRef={"name": "boot"}, volumes=volumes)
    eventually(lambda: reads(thief, api, "boot") and reads(thief, api, "luks"))
    assert not reads(thief, api, "others")
    assert not reads(thief, api, "unused")
    assert not may(lambda: thief.list("Secret"))
    assert not may(lambda: thief.inside("kube-system").list("Secret"))
    api.delete("Machine", "own")
    eventually(lambda: not reads(thief, api, "boot"))
    assert not reads(thief, api, "unused")


def test_a_host_can_not_edit_its_way_to_more(api, thief):
    machine_on(api, "own", thief.pool)
    api.nic("free", "10.0.0.5")
    api.put("Volume", "free", spec={})
    other = machine_on(api, "other", "elsewhere")["metadata"]["uid"]
    api.put("Volume", "promised", spec={"claimRef": {"name": "other", "uid": other}})
    for kind, name, patch in (
        ("Machine", "own", {"spec": {"ignitionRef": {"name": "unused"}}}),
        ("Machine", "own", {"metadata": {"annotations": {"poollet.dev/starts-from": "x"}}}),
        ("Machine", "own", {"metadata": {"labels": {"app": "db"}}}),
        ("NetworkInterface", "free", {"metadata": {"labels": {"app": "db"}}}),
        ("NetworkInterface", "free", {"spec": {"ips": [{"value": "10.0.0.6"}]}}),
        ("Volume", "free", {"spec": {"encryption": {"secretRef": {"name": "unused"}}}}),
        ("Volume", "promised", {"spec": {"claimRef": {"name": "own", "uid": "2"}}}),
        ("MachinePool", thief.pool, {"spec": {"taints": None}}),
    ):
        with pytest.raises(Refusal, match="a host may not make this change"):
            thief.patch(kind, name, **patch)

    granted = {"annotations": {"poollet.dev/granted-networks": "plt1"}}
    for metadata in ({"labels": {GATEWAY: "true"}}, {"labels": {"trusted": "true"}}, granted):
        with pytest.raises(Refusal, match="only an operator can give a pool that"):
            thief.patch("MachinePool", thief.pool, metadata=metadata)
    thief.patch("MachinePool", thief.pool, metadata={"labels": {"topology.ironcore.dev/zone": "a"}})

    spec = {"machineRef": {"name": "other"}, "snapshotRef": {"name": "old"}}
    assert not may(lambda: thief.put("MachineRestore", "mine", spec=spec))
    api.put("MachineRestore", "theirs", spec=spec)
    with pytest.raises(Refusal, match="theirs is not of pool"):
        thief.patch("MachineRestore", "theirs", status={"host": {"stage": "Succeeded"}})
    api.put("MachineRestore", "own", spec=spec | {"machineRef": {"name": "own"}})
    eventually(lambda: api.get("MachineRestore", "own")["status"]["pool"])
    thief.patch("MachineRestore", "own", status={"host": {"bytesDone": 1}})
    with pytest.raises(Refusal, match="poollet-own-pool-only"):
        thief.patch("MachineRestore", "own", status={"phase": "Restoring"})


def test_a_host_reads_a_targets_secret_only_while_it_is_asked_to(api, thief):
    api.secret("restic", {"RESTIC_PASSWORD": b"secret"})
    ref = {"namespace": api.namespace, "name": "restic"}
    spec = {"repository": "/backups", "secretRef": ref, "namespaces": [api.namespace]}
    target = api.put("BackupTarget", unique("target"), spec=spec)["metadata"]["name"]
    asks = "poollet.dev/asks-target"
    metadata = {"labels": {asks: "true"}, "annotations": {asks: target}}
    api.in_new_namespace().put("Lease", "unlisted", metadata, spec={"holderIdentity": thief.pool})
    api.put("Lease", "asking", metadata, spec={"holderIdentity": thief.pool})
    eventually(lambda: reads(thief, api, "restic"))
    api.delete("Lease", "asking")
    eventually(lambda: not reads(thief, api, "restic"))


def test_a_revoked_host_can_do_nothing_and_does_not_come_back(cluster, api, thief, folder):
    machine_on(api, "own", thief.pool, ignitionRef={"name": "boot"})
    eventually(lambda: reads(thief, api, "boot"))
    operator = User(folder, cluster.kubeconfig.read_text())
    assert "no MachinePool typo" in operator.refused("revoke", "typo", "--yes")
    assert "is revoked" in operator("revoke", thief.pool, "--yes")
    eventually(lambda: not reads(thief, api, "boot"))
    eventually(lambda: not may(lambda: thief.list("Machine")))
    assert api.get("MachinePool", thief.pool)["metadata"]["labels"]["poollet.dev/revoked"]
    eventually(lambda: not may(lambda: thief.inside(LEASE_NAMESPACE).put("Lease", thief.pool)))
    api.delete("MachinePool", thief.pool)
    with pytest.raises(Refusal, match="this host is revoked"):
        thief.put("MachinePool", thief.pool)


def test_an_upgrade_narrows_a_running_host_which_loads_nothing_of_ovn(
    cluster, controller, api, make_host
):
    controller.kill()
    cluster.widen_hosts_rights()
    host = make_host(network_interface_plugin_name="bridge")
    host.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    host.start()
    certificate = cluster.client(pool_user(host.pool), POOLS_GROUP)
    for name in ("old", "new", "unused"):
        api.secret(name, {"ignition.yaml": b"{}"})
    host.idler("old", nics=[api.nic("eth0", "10.0.0.5")], ignitionRef={"name": "old"})
    qemu = host.guest("old").qemu
    assert reads(certificate, api, "unused")

    controller.start()
    eventually(lambda: not reads(certificate, api, "unused"))
    host.idler("new", ignitionRef={"name": "new"})
    api.await_state("new", "Running")
    assert "IgnitionNotReady" not in dict(api.events("new"))
    assert host.guest("old").qemu == qemu

    policy(api, "closed", {}, policyTypes=["Ingress"])
    assert "has no OVN" in await_reason(api, "NetworkPolicy", "closed", "NotServed")
    api.await_condition("old", "closed has no effect on it", "NetworkInterfacesReady")
    api.delete("NetworkPolicy", "closed")
    eventually(lambda: api.condition("old", "NetworkInterfacesReady")["status"] == "True")
    imported = [
        line.split()[-1] for line in host.log.splitlines() if line.startswith("import time")
    ]
    assert "poollet.agent.machine.desired.resolve" in imported
    assert [name for name in imported if re.search("ovn|ovs|agent.chassis", name)] == []


def pods_token(api, node):
    """As the kubelet of that node gets it, for a pod of the account poollet-agent."""
    api.put("ServiceAccount", "poollet-agent")
    spec = {"nodeName": node, "serviceAccountName": "poollet-agent"}
    spec["containers"] = [{"name": "poollet", "image": "poollet"}]
    pod = api.send("POST", api.url("Pod", version="v1"), {"metadata": {"name": node}, "spec": spec})
    bound = {"apiVersion": "v1", "kind": "Pod", "name": node, "uid": pod["metadata"]["uid"]}
    url = api.url("ServiceAccount", "poollet-agent") + "/token"
    return api.send("POST", url, {"spec": {"boundObjectRef": bound}})["status"]["token"]


def test_a_daemon_sets_pod_is_only_the_pool_of_its_node(cluster, api, make_host, folder):
    def pod_as(pool):
        (account := folder / unique("run") / "secrets/kubernetes.io/serviceaccount").mkdir(
            parents=True
        )
        (account / "token").write_text(token)
        (account / "ca.crt").write_bytes(cluster.authority.certificate_pem)
        host = make_host(pool_name=pool, bootstrap_as_node="true").seeing(
            account.parents[2], "/run"
        )
        port = cluster.server.rpartition(":")[2]
        host.environment |= {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": port,
        }
        return host.launch(kubeconfig=None)

    node = unique("node")
    token = pods_token(api.inside("poollet-system"), node)
    host = pod_as(node)
    host.await_log("registered")
    api.secret("boot", {"ignition.yaml": b"{}"})
    host.machine("own", image=None, power="Off", ignitionRef={"name": "boot"})
    api.await_state("own", "Shutdown")

    def as_pod(namespace):
        return api.inside(namespace).showing(token)

    assert not may(lambda: as_pod(api.namespace).get("Secret", "boot"))
    assert not may(lambda: as_pod(LEASE_NAMESPACE).put("Lease", "anothers"))
    pod_as("anothers").await_log("a pod can be only its node's pool")
