"""The API dies, falls silent and forgets. No guest may be harmed."""

import asyncio
import os
import socket
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest

from poollet.api.compute import MachineClass
from poollet.credentials.connect import connect
from poollet.kube.client import Scope
from poollet.kube.errors import ApiError, Expired
from poollet.kube.informer import watching
from tests.lab.base import call, entered, eventually
from tests.lab.cluster import dropping
from tests.lab.host import empty_disk
from tests.lab.invariants import Vigil

DATA = empty_disk("data")


@pytest.fixture
def api(own_cluster):
    return own_cluster.api


@pytest.fixture
def host(make_host, own_cluster):
    flags = {"kubeconfig": own_cluster.cuttable_kubeconfig("pool"), "heartbeat_interval": "200ms"}
    return make_host(own_cluster, pool_name="pool", **flags).start()


def test_work_goes_on_after_a_kill_a_cut_and_connections_that_died_silently(host, api, own_cluster):
    (vigil := Vigil(host)).over("web", DATA)
    own_cluster.restart_api_server()
    host.set_volumes("web", DATA, empty_disk("after-kill"))
    api.await_devices("web", "root", "data", "after-kill")

    complaints = host.log.count("can't renew the Lease")
    with own_cluster.cut_off():
        host.set_volumes("web", DATA, empty_disk("after-cut"))
        host.await_log("can't renew the Lease", complaints + 1)
    api.await_devices("web", "root", "data", "after-cut")

    held = psutil.Process(host.process.pid).net_connections("tcp")
    ports = ",".join(str(each.laddr.port) for each in held if each.raddr)
    with dropping(["-p", "tcp", "-m", "multiport", "--ports", ports]):
        host.set_volumes("web", DATA)
        api.await_devices("web", "root", "data")
    vigil.assert_all()


def test_a_restore_of_etcd_takes_nothing_from_a_guest(host, api, own_cluster):
    vigil = Vigil(host)
    host.machine("woken", [DATA], power="Off")
    api.await_state("woken", "Shutdown")
    vigil.over("grown", DATA)
    snapshot = own_cluster.snapshot()
    vigil.over("woken", DATA, power="On")
    host.set_volumes("grown", DATA, empty_disk("more"))
    api.await_devices("grown", "root", "data", "more")
    newer = vigil.over("newer")

    own_cluster.restore(snapshot)
    api.await_condition("woken", "so poollet does not power off")
    api.await_condition("grown", 'so poollet does not detach volume "more"')
    eventually(lambda: "Orphaned" in host.cli("machines").stdout)
    vigil.assert_unharmed()

    host.edit("woken", power="On")
    request = {"reconcile.common.ironcore.dev/requested-at": "now"}
    api.patch("Machine", "grown", metadata={"annotations": request})
    vigil.assert_all(orphans=[newer.id])
    eventually(lambda: api.condition("woken")["reason"] == "Running")


def test_a_vm_whose_machine_is_restored_unbound_is_an_orphan_until_it_is_bound_again(
    host, api, own_cluster
):
    api.put("Machine", "late", spec={"machineClassRef": {"name": "tiny"}})
    snapshot = own_cluster.snapshot()
    here = {"machinePoolRef": {"name": host.pool}}
    api.patch("Machine", "late", spec=here)
    qemu = host.guest("late").qemu
    own_cluster.restore(snapshot)
    eventually(lambda: "Orphaned" in host.cli("machines").stdout)
    api.patch("Machine", "late", spec=here)
    eventually(lambda: "Orphaned" not in host.cli("machines").stdout)
    assert host.guest("late").qemu == qemu


def test_a_broken_watch_lists_from_the_servers_cache_unless_that_is_older_than_its_own(
    own_cluster, api
):
    def requests_to(verb):
        return [each for each in own_cluster.requests() if each["verb"] == verb]

    def versions_asked_for():
        queries = (urlsplit(each["requestURI"]).query for each in requests_to("list"))
        return [parse_qs(query).get("resourceVersion") for query in queries]

    def break_the_watch():
        eventually(lambda: requests_to("watch"))
        for each in psutil.Process().net_connections("tcp"):
            if each.raddr and each.raddr.ip == "127.0.0.2":
                with socket.socket(fileno=os.dup(each.fd)) as connection:
                    connection.shutdown(socket.SHUT_RDWR)

    def put(name):
        api.put("MachineClass", name, {"labels": {"kept": "yes"}})

    def await_cache(*names):
        eventually(lambda: {key.name for key in list(informer.objects)} == set(names))

    kubeconfig, kept = own_cluster.cuttable_kubeconfig("pool"), Scope(labels="kept=yes")
    put("old")
    snapshot = own_cluster.snapshot()
    api.put("ConfigMap", "later")  # etcd is now ahead of the cache of MachineClasses
    with (
        entered(lambda: connect(kubeconfig)) as kube,
        entered(lambda: watching(kube, MachineClass, lambda _: None, kept)) as informer,
    ):
        break_the_watch()
        eventually(lambda: versions_asked_for()[1:])
        put("after-the-break")
        await_cache("old", "after-the-break")
        assert versions_asked_for() == [None, ["0"]]

        for number in range(300):  # more than a restored server writes by itself
            api.put("MachineClass", "other", {"annotations": {"number": str(number)}})
        own_cluster.restart_api_server()
        put("new")
        await_cache("old", "after-the-break", "new")
        assert all(version == ["0"] for version in versions_asked_for()[1:])

        own_cluster.restore(snapshot)
        await_cache("old")
        assert versions_asked_for()[-2:] == [["0"], None]


def test_a_watch_ends_when_it_is_too_old_and_when_the_server_is_silent(own_cluster, monkeypatch):
    async def watch(version):
        return [event async for event in kube.watch(MachineClass, Scope(), version)]

    monkeypatch.setattr("random.randint", lambda *_: 1)
    with entered(lambda: connect(own_cluster.kubeconfig)) as kube:
        _, version = call(kube.list(MachineClass))
        with pytest.raises(Expired):
            call(watch("1"))
        with own_cluster.frozen(), pytest.raises(ApiError, match="does not answer"):
            call(watch(version))


def test_a_request_that_times_out_ends_no_watch(own_cluster):
    async def first_event(version):
        async for _, _, subject in kube.watch(MachineClass, Scope(), version):
            if subject:
                return subject.name
        return None

    async def story():
        _, version = await kube.list(MachineClass)
        watching = asyncio.create_task(first_event(version))
        with pytest.raises(ApiError, match="does not answer"):
            await kube.transport.request("GET", "/api/v1/secrets", {"watch": "1"}, deadline=1)
        await asyncio.to_thread(own_cluster.api.put, "MachineClass", "afterwards")
        return await watching

    with entered(lambda: connect(own_cluster.kubeconfig)) as kube:
        assert call(story()) == "afterwards"
