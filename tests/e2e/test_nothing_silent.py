"""What is accepted works, or the Machine says why not."""

import gzip
import json

import pytest
import yaml

from tests.e2e.test_commands import kubectl
from tests.e2e.test_networks import await_address
from tests.lab.base import eventually, sh
from tests.lab.cluster import Refusal
from tests.lab.host import empty_disk, poollet

# It writes a B to the serial port a hundred times, and halts.
BOOT_SECTOR = bytes.fromhex("baf803 b042 b96400 ee e2fd fa f4").ljust(510, b"\0") + b"\x55\xaa"


@pytest.mark.parametrize("disk_format", ["raw", "qcow2"])
def test_a_disk_with_only_a_bios_boot_sector_boots(host, folder, disk_format):
    (folder / "raw").write_bytes(BOOT_SECTOR.ljust(1 << 20, b"\0"))
    sh("qemu-img", "convert", "-f", "raw", "-O", disk_format, folder / "raw", folder / "disk")
    host.cli("image", "import", "bios", folder / "disk")
    host.machine("web", image="bios")
    guest = host.guest("web")
    eventually(lambda: "BBBBBBBB" in guest.serial_log)


@pytest.mark.slow
def test_any_dns_subdomain_names_a_device_and_the_first_nic_has_the_default_route(make_host, api):
    host, long = make_host(network_interface_plugin_name="bridge").start(), "a" * 252
    first, second = api.nic("z.1", "10.1.0.5"), api.nic(f"{long}1", "10.2.0.5", network="other")
    api.secret("boot", {"ignition.yaml": gzip.compress(b"#cloud-config\n")})
    disks = [empty_disk(name) for name in ("data.1", f"{long}1")]
    guest = host.boot("web", disks, [first, second], ignitionRef={"name": "boot"})
    host.set_volumes("web", *disks, empty_disk(f"{long}2"))
    eventually(lambda: len(guest.disks()) == 4)
    assert guest.run("mount -t iso9660 -r /dev/sr0 /mnt; zcat </mnt/user-data") == "#cloud-config"

    def routers():
        guest.run("printf '#!/bin/sh\\necho $1 $router\\n' >/tmp/s; chmod +x /tmp/s")
        return guest.run("udhcpc -fqn -i eth1 -s /tmp/s 2>&1 | grep ^bound").split()[1:]

    await_address(guest, "10.2.0.5")
    assert routers() == []
    eventually(lambda: "default via 10.1.0.1" in guest.run("ip route"))
    host.edit("web", networkInterfaces=[second])
    eventually(lambda: routers() == ["10.2.0.1"])


def test_fields_that_nothing_serves_or_that_come_too_late_are_named(host, api):
    nic = api.nic("eth0", "10.0.0.5")
    api.patch("NetworkInterface", "eth0", spec={"virtualIP": {"virtualIPRef": {"name": "public"}}})
    host.machine("web", nics=[nic], power="Off")
    api.await_condition("web", "has a virtualIP, which nothing serves")
    api.patch("NetworkInterface", "eth0", spec={"virtualIP": None, "prefixes": [{"value": "::/0"}]})
    api.await_condition("web", "has prefixes, which nothing routes")
    api.patch("NetworkInterface", "eth0", spec={"prefixes": None})
    api.await_devices("web", "root", "eth0")

    host.edit("web", guestConfig={"hostname": "late"})
    assert api.await_condition("web", "that its VM was made with")["reason"] == "ReadOnlyOnce"
    host.edit("web", guestConfig=None)
    eventually(lambda: api.condition("web")["reason"] == "Shutdown")


def test_sizes_and_classes_are_told_as_they_are(host, api):
    host.machine("web", [empty_disk("data", "32Mi")], power="Off")
    api.await_devices("web", "root", "data")
    host.set_volumes("web", empty_disk("data", "8Mi"), empty_disk("huge", "900Ti"))
    api.await_condition("web", "it stays at 32Mi, since a disk can't shrink", "VolumesReady")
    explained = json.loads(host.cli("explain", "web", "-o", "json").stdout)
    (row,) = [each for each in explained["devices"] if each["name"] == "data"]
    assert (row["desired"], row["existing"]) == ("odb empty 8Mi", "odb empty 32Mi")
    if api.devices("web")["huge"] != "Attached":  # XFS takes such a file
        api.await_condition("web", "did you mean 900Gi?", "VolumesReady")
    assert str(host.state_dir) not in str(api.events("web"))

    api.put("MachineClass", size := f"{host.pool}-bytes", capabilities={"cpu": 1, "memory": 2048})
    host.machine("small", size=size)
    api.await_condition("small", "did you mean 2048Mi?")
    with pytest.raises(Refusal, match="memory is written without a B"):
        api.put("MachineClass", "with-b", capabilities={"cpu": 1, "memory": "10GB"})


def test_explain_passes_on_what_others_say_of_a_machine_that_is_not_here(make_host, api):
    here, there = make_host().start(), make_host().start()
    there.machine("far", ignitionRef={"name": "absent"})
    api.await_condition("far", "does not exist")
    shown = here.cli("explain", f"{api.namespace}/far").stdout
    assert f"is Pending, in pool {there.pool}" in shown
    assert "/absent does not exist" in shown

    api.put("Machine", "unbound", spec={"machineClassRef": {"name": "tiny"}})
    assert "a scheduler has not seen it" in here.cli("explain", f"{api.namespace}/unbound").stdout
    said = {"type": "Ready", "status": "False", "message": "0 of 2 pools: 2 have taint gpu"}
    api.patch("Machine", "unbound", status={"conditions": [said]})
    assert said["message"] in here.cli("explain", f"{api.namespace}/unbound").stdout


def test_the_console_looks_in_the_contexts_namespace(cluster, api, folder):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = api.namespace
    (folder / "config").write_text(yaml.safe_dump(config))
    ended = poollet("console", "web", f"--kubeconfig={folder}/config")
    assert f"the API has no Machine {api.namespace}/web" in ended.stderr


def test_a_standalone_clusters_roles_and_quotas_hold_for_our_kinds(cluster, api):
    def is_refused(act):
        try:
            act()
        except Refusal as refusal:
            return str(refusal)

    users = {}
    for role in ("view", "edit", "admin"):
        binding = f"--clusterrole={role}", f"--user={role}", f"--namespace={api.namespace}"
        kubectl(cluster.kubeconfig, "create", "rolebinding", role, *binding)
        users[role] = cluster.client(role).inside(api.namespace)
        eventually(lambda role=role: not is_refused(lambda: users[role].list("Machine")))
    spec = {"machineClassRef": {"name": "tiny"}}
    assert is_refused(lambda: users["view"].put("Machine", "one", spec=spec))
    eventually(lambda: not is_refused(lambda: users["edit"].put("Machine", "one", spec=spec)))
    assert is_refused(lambda: users["edit"].patch("Machine", "one", status={"state": "Running"}))
    eventually(lambda: not is_refused(lambda: users["admin"].put("Network", "own")))
    foreign = {"providerID": "the-hosts-lan"}
    assert "providerID" in is_refused(lambda: users["admin"].put("Network", "own", spec=foreign))

    def quota(**hard):
        metadata = {"name": "quota"}
        manifest = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata}
        return api.apply(manifest | {"spec": {"hard": hard}})

    assert "are enforced here" in is_refused(lambda: quota(**{"limits.cpu": "1"}))
    count = "count/machines.compute.ironcore.dev"
    eventually(lambda: quota(**{count: "1"})["status"]["used"][count] == "1")
    second = api.get("Machine", "one") | {"metadata": {"name": "two"}}
    eventually(lambda: "exceeded quota" in str(is_refused(lambda: api.apply(second, dryRun="All"))))
