"""Machines move between two real hosts, as an operator moves them."""

import contextlib
import json
import re
import shutil
import socket
import ssl
from pathlib import Path

import libvirt
import pytest

from poollet.api.compute import POOLS_GROUP
from poollet.base.pki import Identity
from tests.lab.base import eventually, sh
from tests.lab.cluster import Refusal, pool_user
from tests.lab.controller import await_status, fleet
from tests.lab.host import empty_disk
from tests.lab.migration_faults import survive
from tests.lab.tpm import DEFINE, READ, WRITE, ask_tpm

SITES = 2


@pytest.fixture(scope="module")
def web(cloud):
    cloud.api.secret("boot", {"ignition.yaml": b"#cloud-config\n"})
    volume = cloud.ceph.volume(cloud.api, "remote")
    return cloud.writer("web", cloud.sites[0], [volume], ignitionRef={"name": "boot"})


def identity_of(traveller):
    api = traveller.cloud.api
    machine = api.get("Machine", traveller.name)
    seen = traveller.guest.run("cat /sys/class/net/eth0/address /sys/block/vd*/serial")
    return machine["metadata"]["uid"], machine["status"]["machineID"], traveller.address, seen


def test_a_guest_moves_there_and_back_with_its_disks_and_its_connection(cloud, web):
    first, second = cloud.sites
    peer = cloud.machine("peer", first).await_boot()
    web.connect_to(peer)
    before = identity_of(web)
    with web.never_twice():
        for target, arguments in ((second, []), (first, ["--to", first.pool])):
            said = cloud.operator("migrate", "web", *arguments)
            assert said == f"web has moved to pool {target.pool}\n"
            web.assert_only_on(target)
            web.assert_unharmed()
            web.assert_still_connected_to(peer)
            assert web.guest.reaches("10.1.0.1")
            for kind, name in (("Volume", "remote"), ("NetworkInterface", "web-eth0")):
                labels = cloud.api.get(kind, name)["metadata"]["labels"]
                assert labels["poollet.dev/pool"] == target.pool
    assert identity_of(web) == before
    reasons = [reason for reason, _ in cloud.api.events("web")]
    assert (reasons.count("Migrated"), reasons.count("Started")) == (2, 1)
    assert "Stopped" not in reasons
    assert second.virt.connection.listAllSecrets() == []
    assert not any(":20253" in sh(*site.there, "ss", "-ltn") for site in cloud.sites)

    peer.guest.run("(i=0; while sleep .05; do i=$((i+1)); echo tick-$i; done) &\n true")
    cloud.operator("migrate", "peer")

    def ticks():
        return list(map(int, re.findall(r"tick-(\d+)\s", peer.guest.serial_log)))

    at_arrival = len(ticks())
    eventually(lambda: len(ticks()) > at_arrival + 2)
    counted = [each for each in ticks() if each > 2]  # the shell's prompt may cut the first
    assert counted == list(range(counted[0], counted[-1] + 1))
    cloud.delete(peer)


@pytest.mark.slow
def test_a_move_outlasts_a_failure_of_ebtables_on_the_target(cloud, folder):
    """In iptables 1.8.9 it fails now and then, if the firewall changes while it runs."""
    first, second = cloud.sites
    mover = cloud.machine("mover", first).await_boot()
    real = Path("/usr/sbin/ebtables").resolve()
    shutil.copy(real, folder / "real")
    (folder / "once").write_text(
        f'#!/bin/bash\n[[ $* == *"-A libvirt-J"* ]] && mkdir {folder}/failed && exit 4\n'
        f'exec -a "$0" {folder}/real "$@"\n'
    )
    (folder / "once").chmod(0o755)
    in_libvirts_mounts = "nsenter", "--all", f"--target={second.virt.log_daemon().pid}"
    sh(*in_libvirts_mounts, "mount", "--bind", folder / "once", real)
    try:
        cloud.operator("migrate", "mover")
    finally:
        sh(*in_libvirts_mounts, "umount", "--lazy", real)
    assert "filter is tried again" in second.log
    mover.assert_only_on(second)
    assert mover.guest.reaches("10.1.0.1")
    cloud.delete(mover)


def test_what_cannot_work_is_refused_with_its_cause_and_changes_nothing(cloud, web):
    api, source, target = cloud.api, web.site, web.elsewhere()
    assert "did you mean host-" in cloud.operator.refused("migrate", "web", "--to", "host-22")
    assert "already" in cloud.operator.refused("migrate", "web", "--to", source.pool)
    assert "could move" in cloud.operator("migrate", "web", "--dry-run")

    # The target has a route of its own into the guest's subnet.
    route = "10.1.0.0/16", "dev", "eth0"
    sh(*target.there, "ip", "route", "add", *route)
    said = cloud.operator.refused("migrate", "web")
    sh(*target.there, "ip", "route", "del", *route)
    assert f'{target.pool} can\'t take it: NIC "eth0": subnet 10.1.0.0/24 overlaps' in said

    with pytest.raises(Refusal, match="set only once"):
        api.patch("Machine", "web", spec={"machinePoolRef": {"name": target.pool}})
    web.assert_only_on(source)
    assert json.loads(cloud.operator("cpu-models", "-ojson")).count("kvm64") == 1


def is_turned_away(address, folder):
    """With a key of its own making. The port would wait for a source's first message."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.load_cert_chain(Identity.authority("stranger").save(folder / "stranger.pem"))
    line = socket.create_connection((address, 20253), timeout=60)
    with contextlib.suppress(ssl.SSLError, ConnectionError), context.wrap_socket(line) as secured:
        return secured.recv(1) == b""
    return True


def test_a_launch_in_a_pool_that_lacks_its_image_names_the_one_that_has_it(cloud, folder):
    first, second = cloud.sites
    (folder / "disk").write_bytes(bytes(1 << 20))
    first.import_image("rare", {"kernel": folder / "disk"})
    eventually(lambda: "rare" in str(cloud.api.get("MachinePool", first.pool)["metadata"]))
    said = cloud.operator.refused("launch", "rare", "--pool", second.pool)
    assert f"imported on {first.pool}, and not on {second.pool}" in said


def test_only_a_user_orders_a_migration_and_each_host_writes_only_its_own_side(cloud, web, folder):
    source, target = web.site, web.elsewhere()
    as_source = cloud.cluster.client(pool_user(source.pool), POOLS_GROUP)
    with pytest.raises(Refusal, match=r"cannot (create|patch)"):
        as_source.put("MachineMigration", "mine", spec={"machineRef": {"name": "web"}})

    with cloud.copying(web, target) as (name, _):
        for forged in ({"target": {"stage": "Arrived"}}, {"targetPool": "mine"}):
            with pytest.raises(Refusal, match="is not of pool"):
                as_source.patch("MachineMigration", name, status=forged)
        assert is_turned_away(target.address, folder)
        can_miss_writes = source.virt.connection.getVersion() < 9_000_000
        assert (web.state_on(source) == libvirt.VIR_DOMAIN_PAUSED) == can_miss_writes
        explained = json.loads(source.cli("explain", "web", "-ojson").stdout)
        assert [each["kind"] for each in explained["operations"]] == ["migration"]
        assert cloud.api.await_condition("web", name)["reason"] == "Migrating"

        cloud.api.delete("MachineMigration", name)
        cloud.api.await_gone("MachineMigration", name)
    web.assert_only_on(source)
    web.assert_unharmed()


@pytest.mark.parametrize(
    ("phase", "part", "result"),
    [("switching", "target agent", "Failed"), ("unheard", "source agent", "Succeeded")],
)
def test_both_hosts_facts_decide_an_interrupted_switch_over(cloud, web, phase, part, result):
    assert survive(cloud, web, phase, part)["phase"] == result


@pytest.mark.slow
def test_a_tpm_a_detached_disk_and_an_image_that_only_the_source_has_come_along(cloud, folder):
    api, (first, second) = cloud.api, cloud.sites
    (folder / "disk").write_bytes(b"only here\n".ljust(1 << 20, b"\0"))
    first.import_image("rare", {"disk": folder / "disk"})
    api.put("MachineProfile", "pc", spec={"tpm": True})
    volumes = [{"name": "rare", "localDisk": {"image": "rare"}}, empty_disk("old", device="odc")]
    profile = {"annotations": {"poollet.dev/profile": "pc"}}
    pc = cloud.machine("pc", first, volumes, metadata=profile).await_boot()
    for command in (DEFINE, WRITE):
        ask_tpm(pc.guest, command)
    pc.guest.run(f"echo kept | dd of={pc.guest.disk('odc')} conv=fsync")
    pc.guest.run(f"echo changed | dd of={pc.guest.disk('odb')} seek=1 conv=fsync")
    listed = api.get("Machine", "pc")["spec"]["volumes"]
    api.patch("Machine", "pc", spec={"volumes": listed[:2]})
    api.await_devices("pc", "root", "rare", "eth0")

    cloud.operator("migrate", "pc")
    pc.assert_only_on(second)
    cloud.operator("migrate", "pc", "--cold")
    pc.assert_only_on(first)
    api.patch("Machine", "pc", spec={"volumes": listed})
    guest = pc.await_boot(2).guest
    assert b"a secret".hex() in ask_tpm(guest, READ)
    assert guest.run(f"head -n1 {guest.disk('odc')}") == "kept"
    assert guest.run(f"head -c1024 {guest.disk('odb')} | tr -d '\\0'").split() == [
        "only",
        "here",
        "changed",
    ]
    cloud.delete(pc)


def test_a_drain_names_what_cannot_move_and_ends(cloud, web):
    api, source, target = cloud.api, web.site, web.elsewhere()
    api.patch("MachinePool", source.pool, metadata={"labels": {"rack": "a"}})
    plain = {"image": "idler", "networkInterfaces": []}
    off = cloud.machine("off", source, power="Off", **plain)
    tied = cloud.machine("tied", source, machinePoolSelector={"rack": "a"}, **plain)
    api.await_state("off", "Shutdown")
    api.await_state("tied", "Running")

    done = cloud.operator.attempt("drain", source.pool)
    assert done.returncode == 1
    lines = done.stderr.splitlines()
    (refusal,) = (line for line in lines if "default/tied can't move: no pool can take" in line)
    assert "--stop" in refusal
    assert "2 moved" in lines[-1]
    for each in (web, off):
        each.assert_only_on(target)
    web.assert_unharmed()
    assert api.status("off")["state"] == "Shutdown"
    assert "1 is cordoned" in cloud.operator.refused("migrate", "web")

    cloud.operator("uncordon", source.pool)
    assert "could move" in cloud.operator("migrate", "off", "--dry-run")
    tied.guest.domain.destroy()  # it heeds no button
    source.restart(gc_vm_graceful_shutdown_timeout=0)
    assert "default/tied" in cloud.operator("drain", source.pool, "--stop")
    assert api.status("tied")["state"] == "Shutdown"
    cloud.operator("uncordon", source.pool)
    cloud.delete(web, off, tied)


def test_a_fenced_hosts_machines_start_elsewhere_or_are_lost_and_stay_off_when_it_returns(cloud):
    api, (doomed, other) = cloud.api, cloud.sites
    for site in cloud.sites:
        site.restart(gc_vm_graceful_shutdown_timeout=0)
    api.put("MachineProfile", "bios", spec={"firmware": "BIOS"})
    volume = cloud.ceph.volume(api, "db")
    profile = {"annotations": {"poollet.dev/profile": "bios"}}
    shared = cloud.machine("shared", doomed, [volume], image=None, metadata=profile)
    local = cloud.machine("local", doomed, image="idler")
    cloud.operator("drain", other.pool)
    idler = {"volumes": [{"name": "root", "localDisk": {"image": "idler"}}]}
    api.put("MachineSet", "fleet", spec=fleet(1, machine=idler))
    await_status(api, "MachineSet", "fleet", "availableReplicas", 1)
    cloud.operator("uncordon", other.pool)
    for each in (shared, local):
        api.await_state(each.name, "Running")
    mac, address = shared.guest.xml.find("devices/interface/mac").attrib, shared.address
    image = cloud.ceph.last_image
    noted = eventually(
        lambda: json.loads(
            cloud.ceph.run("rbd", "image-meta", "list", "--format=json", image) or "{}"
        )
    )
    assert "its agent is alive" in cloud.operator.refused("fence", doomed.pool, "--yes")

    doomed.lose_power()
    await_status(api, "MachinePool", doomed.pool, "state", "Offline")
    assert (shared.site, other.virt.domain_ids()) == (doomed, [])  # silence moves nothing
    said = cloud.operator("fence", doomed.pool, "--yes")
    assert f"default/shared starts in pool {other.pool}" in said
    assert 'local is lost with the fenced pool host-1, and its disk "root" is there' in said
    api.await_state("shared", "Running")
    assert (shared.guest.xml.find("devices/interface/mac").attrib, shared.address) == (mac, address)
    assert noted["poollet.clients"] in cloud.ceph.run("ceph", "osd", "blocklist", "ls")
    eventually(lambda: len(other.virt.domain_ids()) == 2)
    assert local.id
    cloud.operator("delete", "local", "--yes")

    said_before = len(doomed.log)
    doomed.start()
    eventually(lambda: [row["orphan"] for row in doomed.vms().values()] == [True] * 3)
    assert "the VM started" not in doomed.log[said_before:]
    assert doomed.traces_of(local.id)
    assert doomed.cli("orphan", "delete", "shared", "--yes").returncode == 0
    eventually(lambda: "shared" in cloud.operator("list", "--deleted"))
    assert "is there" in cloud.operator.refused("undelete", "shared")
    cloud.operator("delete", api.get("Machine", "shared")["metadata"]["uid"], "--purge", "--yes")
    shared.assert_only_on(other)
    assert cloud.ceph.size(image)
    assert api.get("Volume", "db")["metadata"]["labels"]["poollet.dev/pool"] == other.pool
