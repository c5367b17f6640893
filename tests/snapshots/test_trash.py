"""A deleted Machine comes back, whoever deleted it and whatever went with it."""

import json

import pytest

from poollet.manifests.crds import crds
from tests.lab.base import eventually
from tests.lab.cloud import Traveller
from tests.lab.cluster import Refusal
from tests.lab.controller import await_status, ephemeral_nic
from tests.lab.host import empty_disk
from tests.lab.keepers import Keeper, instant_in
from tests.lab.standalone import User
from tests.lab.tpm import DEFINE, READ, WRITE, ask_tpm

SITES = 2
IDENTITY = (
    "cat /sys/class/net/eth0/address /sys/class/dmi/id/product_uuid /www/index.html; "
    "ip -4 -o addr show eth0 | cut -d' ' -f7"
)


def trash(user, *arguments):
    return [row["name"] for row in json.loads(user("list", "--deleted", "-ojson", *arguments))]


def without_guest(api, name, **spec):
    """Gives its VM's ID."""
    spec |= {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": "host-2"}}
    api.put("Machine", name, spec={"volumes": [empty_disk("data")], "power": "Off"} | spec)
    return api.await_state(name, "Shutdown")["machineID"].rpartition("/")[2]


def disk_of(cloud, vm_id):
    (disk,) = cloud.sites[1].state.glob(f"machines/{vm_id}/volumes/*/disk.raw")
    return disk


def test_a_machine_comes_back_whole_and_a_purge_leaves_nothing(cloud):
    api, site = cloud.api, cloud.sites[1]
    api.put("VolumeClass", "standard")
    cloud.ceph.offer(api)
    api.secret("boot", {"ignition.yaml": b'{"ignition": {"version": "3.4.0"}}'})
    api.put("MachineProfile", "pc", spec={"tpm": True})
    spec = {"volumeClassRef": {"name": "standard"}, "resources": {"storage": "4Mi"}}
    in_ceph = {"name": "two", "ephemeral": {"volumeTemplate": {"spec": spec}}}
    more = {"metadata": {"annotations": {"poollet.dev/profile": "pc"}}}
    web = Keeper.make(cloud, "web", site, in_ceph, ignitionRef={"name": "boot"}, **more)
    for command in (DEFINE, WRITE):
        ask_tpm(web.guest, command)
    early, identity = web.take("early"), web.guest.run(IDENTITY)
    written = web.rounds()

    api.delete("Machine", "web")
    for kind, name in (("Secret", "boot"), ("MachineProfile", "pc")):
        api.delete(kind, name)
    api.await_gone("Volume", "web-two")
    assert (site.virt.domain_ids(), trash(cloud.operator)) == ([], ["web"])
    site.restart()

    cloud.operator("undelete", "web")
    guest = web.await_boot(2).guest
    assert guest.run(IDENTITY) == identity
    assert instant_in(guest) >= written
    assert b"a secret".hex() in ask_tpm(guest, READ)
    assert trash(cloud.operator) == []
    assert web.instant_of("early") in early

    cloud.operator("delete", "web", "--purge", "--yes")
    assert site.traces_of(web.id) == []
    assert "the trash has no Machine" in cloud.operator.refused("undelete", "web")


def test_a_namespace_is_kept_by_protection_and_else_comes_back(cloud):
    api = cloud.api.in_new_namespace()
    api.put("Network", "net")
    api.put("Prefix", "net", spec={"prefix": "10.2.0.0/24"})
    vm_id = without_guest(api, "db", networkInterfaces=[ephemeral_nic("eth0", "net")])
    disk_of(cloud, vm_id).write_bytes(b"precious".ljust(8 << 20))
    addresses = api.get("NetworkInterface", "db-eth0")["status"]["ips"]
    name = f"{api.namespace}/db"

    cloud.operator("protect", name)
    said = cloud.operator.refused("delete", name, "--purge", "--yes")
    assert f"db is protected: `poollet unprotect {name}`" in said

    def refusal_to_delete(*subject):
        try:
            api.send("DELETE", api.url(*subject), dryRun="All")
        except Refusal as refusal:
            return str(refusal)
        return ""

    assert "db is protected" in refusal_to_delete("Machine", "db")
    eventually(lambda: f"poollet unprotect {name}" in refusal_to_delete("Namespace", api.namespace))
    cloud.api.send("DELETE", api.url("Namespace", api.in_new_namespace().namespace))
    cloud.operator("unprotect", name)
    eventually(lambda: not refusal_to_delete("Namespace", api.namespace))
    api.delete("Namespace", api.namespace)
    api.await_gone("Namespace", api.namespace)

    cloud.operator("undelete", name)
    assert api.status("db")["machineID"].endswith(vm_id)
    assert disk_of(cloud, vm_id).read_bytes().startswith(b"precious")
    assert api.get("NetworkInterface", "db-eth0")["status"]["ips"] == addresses


@pytest.mark.slow
def test_a_tenant_has_its_own_trash_which_counts_toward_its_quota(cloud):
    shop, blog = (
        User(cloud.folder, cloud.operator("tenant", "create", name, "--disk=12Mi"))
        for name in ("shop", "blog")
    )
    api = cloud.api.inside("shop")
    vm_id = without_guest(api, "cart")
    disk_of(cloud, vm_id).write_bytes(b"x" * (8 << 20))
    shop("delete", "cart", "--yes")
    assert (trash(shop), trash(blog)) == (["cart"], [])
    for command in (["undelete"], ["delete", "--purge", "--yes"]):
        blog.refused(*command, "shop/cart")

    def used():
        (quota,) = api.list("ResourceQuota")
        return quota["metadata"]["annotations"]["poollet.dev/used"]

    eventually(lambda: "8Mi" in used())
    shop("undelete", "cart")  # it is not counted twice
    shop("delete", "cart", "--yes")
    assert "purged from the trash" in shop("delete", "cart", "--purge", "--yes")
    assert cloud.sites[1].traces_of(vm_id) == []
    eventually(lambda: "8Mi" not in used())


def test_an_address_that_was_taken_meanwhile_stays_its_new_owners(cloud):
    api, nic = cloud.api, {"networkInterfaces": [ephemeral_nic("eth0", "net")]}
    vm_id = without_guest(api, "old", **nic)
    address = Traveller(cloud, "old").address
    api.patch("Machine", "old", spec={"volumes": [empty_disk("data", "1Mi")]})  # which is refused
    cloud.operator("delete", "old", "--yes")
    api.nic("squatter", address)
    cloud.operator("undelete", "old")
    assert api.status("old")["machineID"].endswith(vm_id)
    assert Traveller(cloud, "old").address != address


def test_no_execute_migrates_what_can_move_and_stops_the_rest(cloud):
    api, (first, second) = cloud.api, cloud.sites
    api.patch("MachinePool", first.pool, metadata={"labels": {"only": "here"}})
    free = cloud.machine("free", first, image="idler")
    tied = cloud.machine("tied", first, image="idler", machinePoolSelector={"only": "here"})
    for name in ("free", "tied"):
        api.await_state(name, "Running")
    api.patch("MachinePool", first.pool, spec={"taints": [{"key": "old", "effect": "NoExecute"}]})
    eventually(lambda: free.site is second)
    eventually(lambda: api.get("Machine", "tied")["spec"]["power"] == "Off")
    eventually(lambda: "NoExecute taint old" in dict(api.events("tied"))["Evicted"])
    assert tied.id in first.virt.domain_ids()

    cloud.machine("late", first, image="idler")
    eventually(lambda: Traveller(cloud, "late").site is second)
    assert api.get("Machine", "late")["spec"].get("power") != "Off"
    api.patch("MachinePool", first.pool, spec={"taints": None})


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_guests_run_through_a_deletion_of_all_crds_and_get_their_machines_back(cloud):
    api, site = cloud.api, cloud.sites[1]
    cloud.machine("last", site, [empty_disk("data")], image="idler")
    api.await_state("last", "Running")
    last = Keeper(cloud, "last")
    last.snapshot("create", "kept")
    before = last.on(site).qemu, last.address

    for crd in crds():
        api.delete("CustomResourceDefinition", crd["metadata"]["name"])
    eventually(lambda: api.list("CustomResourceDefinition") == [])
    for crd in crds():
        api.apply(crd)
    eventually(lambda: api.get("MachinePool", site.pool))
    await_status(api, "MachinePool", site.pool, "state", "Ready")
    eventually(lambda: "last" in cloud.operator.attempt("list", "--deleted").stdout)

    cloud.operator("undelete", "last")
    assert (last.guest.qemu, last.address) == before
    assert last.snapshots()["kept"]["state"] == "Ready"
