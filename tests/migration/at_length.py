"""`./dev migration-test`: three hosts, many moves, and every part struck in every phase."""

import json

import libvirt
import pytest

from poollet.demo.tiny_guest import GREETING
from tests.lab.base import eventually, side_by_side
from tests.lab.images import uefi_disk
from tests.lab.migration_faults import PARTS, PHASES, survive

SITES = 3
pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def web(cloud):
    cloud.api.secret("boot", {"ignition.yaml": b"#cloud-config\n"})
    volume = cloud.ceph.volume(cloud.api, "remote")
    return cloud.writer("web", cloud.sites[0], [volume], ignitionRef={"name": "boot"})


def test_a_guest_moves_there_and_back_20_times(cloud, web):
    home, away, third = cloud.sites
    peer = cloud.machine("peer", third).await_boot()
    web.connect_to(peer)
    with web.never_twice():
        for target in (away, home) * 20:
            cloud.operator("migrate", "web", "--to", target.pool)
            web.assert_only_on(target)
    web.assert_unharmed()
    web.assert_still_connected_to(peer)
    cloud.delete(peer)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("phase", PHASES)
def test_no_fault_gives_two_copies_or_loses_the_only_one(cloud, web, phase, part):
    status = survive(cloud, web, phase, part)
    print(status["phase"], status["conditions"][0]["message"])
    if phase in ("unheard", "finishing"):
        assert status["phase"] == "Succeeded"


def test_a_busy_guest_converges_or_goes_on_where_it_is(cloud, web):
    source, target = web.site, web.elsewhere()
    web.guest.run("dd if=/dev/urandom of=/noise bs=1M count=4")
    rewrite = "while [ -e /noise ]; do cat /noise 1<>/busy$((RANDOM%5)); done"
    web.guest.run(f"({rewrite}) 2>/dev/null & true")
    source.restart(migration_bandwidth="4Mi", migration_time_per_gib="10s")
    assert "not through within 10 s" in cloud.operator.refused(
        "migrate", "web", "--to", target.pool
    )
    web.assert_only_on(source)
    web.assert_unharmed()

    source.restart(migration_bandwidth="32Mi", migration_time_per_gib=None)
    cloud.operator("migrate", "web", "--to", target.pool)
    web.guest.run("rm /noise /busy*")
    web.assert_unharmed()
    source.restart(migration_bandwidth=None)


def test_a_target_that_is_fenced_in_the_switch_over_leaves_the_guest_to_the_source(cloud, web):
    source, target = web.site, web.elsewhere()
    written, boots = web.rounds(), web.guest.serial_log.count(GREETING)
    with web.never_twice():
        with PHASES["switching"](cloud, web, target) as name:
            target.kill()
        target.lose_power()
        waiting = cloud.await_migration(
            name, lambda s: s["conditions"][0]["reason"] == "HostSilent"
        )
        assert "both hosts keep their copy" in waiting["conditions"][0]["message"]
        assert web.state_on(source) == libvirt.VIR_DOMAIN_PAUSED
        cloud.operator("fence", target.pool, "--yes")
        assert cloud.outcome(name)["phase"] == "Failed"
        web.await_boot(boots + 1).assert_disks_have(written)
        target.start()
        web.assert_only_on(source)
    cloud.operator("uncordon", target.pool)
    cloud.delete(web)


def test_uefi_variables_come_along_live_and_cold(cloud, folder):
    first, second, third = cloud.sites
    first.import_image("uefi", {"disk": uefi_disk(folder)})
    variable = {"name": "Role", "uuid": "8be4df61-93ca-11d2-aa0d-00e098032b8e", "value": "old"}
    pc = cloud.machine(
        "pc", first, image="uefi", efiVars=[variable], machineClassRef={"name": "small"}
    ).await_boot()
    path = f"/mnt/Own-{variable['uuid']}"
    pc.guest.run(rf"mount -t efivarfs none /mnt; printf '\7\0\0\0new' >/tmp/v; cp /tmp/v {path}")
    cloud.operator("migrate", "pc", "--to", second.pool)
    cloud.operator("migrate", "pc", "--to", third.pool, "--cold")
    pc.assert_only_on(third)
    said = pc.await_boot(2).guest.run(
        "mount -t efivarfs none /mnt; tail -qc3 /mnt/Role-* /mnt/Own-*"
    )
    assert said == "oldnew"
    cloud.delete(pc)


def test_a_drain_minds_what_others_move_and_delete_and_goes_cold_when_it_must(cloud):
    api, (drained, second, _) = cloud.api, cloud.sites
    drained.restart(gc_vm_graceful_shutdown_timeout="10s", migration_time_per_gib="3s")
    second.restart(gc_vm_graceful_shutdown_timeout="10s")
    plain = {"image": "idler", "networkInterfaces": []}
    places = {"leaving": drained, "dying": drained, "busy": drained, "coming": second}
    leaving, _, busy, coming = (cloud.machine(n, site, **plain) for n, site in places.items())
    for name in places:
        api.await_state(name, "Running")
    busy.guest.domain.migrateSetMaxSpeed(1)
    api.delete("Machine", "dying")
    for name in (cloud.order(leaving, second, cold=True), cloud.order(coming, drained, cold=True)):
        cloud.await_migration(name, lambda status: status["phase"] == "Copying")

    done = cloud.operator.attempt("drain", drained.pool, "--cold")
    assert (done.returncode, drained.virt.domain_ids()) == (0, []), done.stderr
    assert "busy will be restarted to move" in done.stderr
    assert "leaving can't" not in done.stderr
    assert leaving.site is second
    cloud.operator("uncordon", drained.pool)
    drained.restart(migration_time_per_gib=None)
    for each in (leaving, busy, coming):
        each.site.restart(gc_vm_graceful_shutdown_timeout=0)
    cloud.delete(leaving, busy, coming)


def test_a_drain_empties_a_host_of_10_guests(cloud):
    source = cloud.sites[0]
    guests = side_by_side(lambda n: cloud.writer(f"g{n}", source, rest=3), range(10), threads=2)
    assert "10 moved" in cloud.operator("drain", source.pool)
    assert source.virt.domain_ids() == []
    eventually(lambda: source.vms() == {})
    assert {row["pool"] for row in json.loads(cloud.operator("list", "-ojson"))} == {
        each.pool for each in cloud.sites[1:]
    }
    for each in guests:
        each.assert_unharmed()
