"""An operation ends whole or changes nothing, whatever becomes of its command, host or etcd."""

import contextlib
import signal

import psutil
import pytest

from tests.lab.base import eventually
from tests.lab.cloud import frozen
from tests.lab.cluster import Refusal
from tests.lab.controller import await_status
from tests.lab.host import empty_disk
from tests.lab.keepers import Keeper, backup_target, instant_in, last_record

SITES = 2
PLAIN = {"image": "idler", "networkInterfaces": []}


def restore_of(machine, snapshot):
    return {"machineRef": {"name": machine}, "snapshotRef": {"name": snapshot}}


def volumes_of(cloud, name):
    return [each["name"] for each in cloud.api.get("Machine", name)["spec"]["volumes"]]


def kill_once(cloud, condition, *arguments):
    cloud.operator.interrupted_once(condition, *arguments, by=signal.SIGKILL)


def phases(api):
    return [each.get("status", {}).get("phase") for each in api.list("MachineRestore")]


def stopped(cloud, name, *volumes):
    cloud.machine(name, cloud.sites[0], volumes, power="Off", **PLAIN)
    cloud.api.await_state(name, "Shutdown")
    return Keeper(cloud, name)


@contextlib.contextmanager
def fetching(cloud, keeper, backup):
    """A restore whose restic stands still. Gives the restore's name."""
    known = {each["metadata"]["name"] for each in cloud.api.list("MachineRestore")}
    keeper.snapshot("restore", backup, "--from=shelf", "--yes", "--no-wait")
    (name,) = {each["metadata"]["name"] for each in cloud.api.list("MachineRestore")} - known

    def restic():
        is_fetching = cloud.api.get("MachineRestore", name)["status"]["phase"] == "Fetching"
        children = psutil.Process(keeper.site.process.pid).children(recursive=True)
        with contextlib.suppress(psutil.NoSuchProcess):
            return is_fetching and next((c for c in children if c.name() == "restic"), None)
        return None

    with frozen(eventually(restic, every=0.02)):
        yield name


def test_a_bad_request_is_answered_and_a_removed_volume_that_had_grown_comes_back(cloud):
    api, db = cloud.api, stopped(cloud, "db", empty_disk("data"))
    db.snapshot("create", "old")
    with pytest.raises(Refusal, match="needs one of snapshotRef and backup"):
        api.put("MachineRestore", "empty", spec={"machineRef": {"name": "db"}})
    for name, spec, cause in (
        ("no-snapshot", restore_of("db", "none"), "there is no MachineSnapshot default/none"),
        ("no-machine", restore_of("none", "old"), "there is no Machine default/none"),
    ):
        api.put("MachineRestore", name, spec=spec)
        (ready,) = await_status(api, "MachineRestore", name, "phase", "Failed")["conditions"]
        assert cause in ready["message"]

    cloud.operator("resize", "db", "--disk=data=16Mi")
    root, _ = api.get("Machine", "db")["spec"]["volumes"]
    api.patch("Machine", "db", spec={"volumes": [root]})
    api.await_devices("db", "root")
    api.patch("Machine", "db", spec={"volumes": [root, empty_disk("newer")]})
    api.await_devices("db", "root", "newer")
    command = "snapshot", "restore", "db", "old", "--yes"
    with frozen(psutil.Process(db.site.process.pid)):
        said = cloud.operator.interrupted_once(lambda: len(phases(api)) == 3, *command)
    assert "the restore is cancelled, and db stays as it is" in said
    eventually(lambda: phases(api) == ["Failed"] * 2)
    assert volumes_of(cloud, "db") == ["root", "newer"]
    api.put("MachineRestore", "good", spec=restore_of("db", "old"))
    await_status(api, "MachineRestore", "good", "phase", "Succeeded")
    api.await_devices("db", "root", "newer", "data")

    said = cloud.operator.interrupted_once(
        lambda: len(phases(api)) == 4, *command, then=lambda: phases(api).count("Succeeded") == 2
    )
    assert "it is too late to cancel: db is restored" in said
    cloud.delete(db)
    eventually(lambda: phases(api) == ["Failed"])


def test_a_clone_and_a_resize_end_without_their_command(cloud):
    api, gold = cloud.api, stopped(cloud, "gold", empty_disk("data"))
    with frozen(psutil.Process(cloud.controller.process.pid)):
        resize = "resize", "gold", "--cpus=4096"
        kill_once(
            cloud,
            lambda: api.get("Machine", "gold")["spec"]["machineClassRef"]["name"] != "tiny",
            *resize,
        )
    eventually(lambda: api.get("Machine", "gold")["spec"]["machineClassRef"]["name"] == "tiny")

    kill_once(cloud, lambda: api.get("Machine", "copy"), "clone", "gold", "copy")
    eventually(lambda: api.status("copy")["state"] in ("Running", "Shutdown"))
    eventually(lambda: api.list("MachineSnapshot") == [])
    cloud.sites[0].restart(gc_vm_graceful_shutdown_timeout=0)
    cloud.delete(gold, Keeper(cloud, "copy"))


def test_a_drain_goes_on_without_its_command_and_one_command_mends_an_old_etcd(cloud):
    api, (first, second) = cloud.api, cloud.sites
    web = cloud.machine("web", first, **PLAIN)
    api.await_state("web", "Running")
    before = cloud.cluster.snapshot()
    with web.never_twice():
        kill_once(cloud, lambda: api.list("PoolDrain"), "drain", first.pool)
        eventually(lambda: api.list("PoolDrain")[0]["status"]["phase"] == "Succeeded")
        web.assert_only_on(second)

        qemu = web.guest.qemu
        cloud.cluster.restore(before)
        api.await_condition("web", "poollet migrate web")
        cloud.operator("migrate", "web")
        api.await_state("web", "Running")
        assert (web.site, web.guest.qemu) == (second, qemu)
    web.guest.domain.destroy()
    cloud.delete(web)


@pytest.mark.slow
def test_a_restore_that_is_cancelled_never_runs_and_a_detach_waits_for_one(cloud, folder):
    api, web = cloud.api, Keeper.make(cloud, "shop", cloud.sites[0])
    backup_target(api, "shelf", folder)
    first = web.take("first", "--to=shelf")
    web.snapshot("delete", "first", "--yes")

    with fetching(cloud, web, "first") as name:
        before = cloud.cluster.snapshot()
        api.delete("MachineRestore", name)
        api.await_gone("MachineRestore", name)
    cloud.cluster.restore(before)
    await_status(api, "MachineRestore", name, "phase", "Failed")
    web.assert_writing()

    with fetching(cloud, web, "first") as name:
        api.patch(
            "Machine", "shop", spec={"volumes": api.get("Machine", "shop")["spec"]["volumes"][:2]}
        )
    await_status(api, "MachineRestore", name, "phase", "Succeeded")
    api.await_devices("shop", "root", "one", "eth0")
    guest = web.await_boot(2).guest
    assert last_record(guest.run(f"dd if={guest.disk('odb')} 2>/dev/null | tr -d '\\0'")) in first
    cloud.delete(web)


@pytest.mark.slow
def test_a_vm_that_etcd_has_lost_is_not_revived_and_a_fenced_host_says_how_to_go_on(cloud, folder):
    api, (first, _) = cloud.api, cloud.sites
    backup_target(api, "vault", folder)
    before = cloud.cluster.snapshot()
    mail = Keeper.make(cloud, "mail", first)
    mail.take("first", "--to=vault")
    with mail.never_twice():
        cloud.cluster.restore(before)
        eventually(lambda: first.vms()["mail"]["orphan"])
        refusal = cloud.operator.refused("snapshot", "restore", "mail", "--from=vault", "--yes")
        assert f"pool {first.pool} still has its VM" in refusal
        api.await_gone("Machine", "mail")

    news = Keeper.make(cloud, "news", first)
    instant = news.take("first", "--to=vault")
    first.lose_power()
    await_status(api, "MachinePool", first.pool, "state", "Offline")
    cloud.operator("fence", first.pool, "--yes")
    refusal = cloud.operator.refused("snapshot", "restore", "news", "first", "--yes")
    assert "`poollet recover news` uses its backup" in refusal
    cloud.operator("delete", "news", "--yes")
    cloud.operator("snapshot", "restore", "news", "--from=vault", "--yes")
    assert instant_in(Keeper(cloud, "news").await_boot().guest) in instant
