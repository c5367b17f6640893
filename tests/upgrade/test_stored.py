"""What a release made and stored goes on, whole, under today's code."""

import base64
import re

import libvirt
import pytest
import yaml

from poollet.manifests.crds import crds
from tests.lab.base import eventually, free_ports
from tests.lab.cluster import Api
from tests.lab.controller import ephemeral_nic, fleet
from tests.lab.host import POOLLET, empty_disk
from tests.lab.images import COMMAND_LINE, guest_files, uefi_disk
from tests.lab.virt import Guest
from tests.upgrade.release import FIRST, LAST, programs_of, run

VARIABLE = {"name": "Role", "uuid": "8be4df61-93ca-11d2-aa0d-00e098032b8d", "value": "web"}
NOT_MADE_HERE = [
    "MachineProfile",
    "MachineMigration",
    "MachineRestore",
    "MachineImage",
    "ImageAlias",
    "PoolDrain",
    "PoolDrill",
    "PowerSwitch",
    "MachineSnapshot",
    "SnapshotSchedule",
    "BackupTarget",
    "VolumeClass",
    "VolumePool",
    "VolumeSnapshot",
    "VirtualIP",
    "NATGateway",
    "LoadBalancer",
    "NetworkPolicy",
    "MachineGroup",
]
# All that a guest can tell of its hardware.
HARDWARE = (
    "cd /sys; grep . bus/pci/devices/*/modalias block/vd*/serial block/vd*/size "
    "class/net/eth*/address class/dmi/id/modalias class/dmi/id/product_uuid "
    "| grep -v vdc/size; grep -e MemTotal -e 'model name' /proc/meminfo /proc/cpuinfo"
)


@pytest.fixture(params=[FIRST, pytest.param(LAST, marks=pytest.mark.slow)])
def released(request):
    return str(programs_of(request.param) / "poollet")


@pytest.fixture
def host(make_host, released):
    """A standalone host of the release."""
    port = free_ports(1)[0]
    host = make_host(
        standalone="true",
        standalone_address=f"127.0.0.1:{port}",
        network_interface_plugin_name="bridge",
        heartbeat_interval="1s",
    )
    del host.flags["kubeconfig"]
    host.command = [released, "run"]
    host.start()
    user = yaml.safe_load((host.state_dir / "kubeconfig").read_text())["users"][0]["user"]
    admin = host.state_dir / "admin.pem"
    admin.write_bytes(b"".join(map(base64.b64decode, user.values())))
    authority = host.state_dir / "private/control-plane/ca.crt"
    host.api = Api(f"https://127.0.0.1:{port}", authority, admin)
    return host


def make_everything(released, host, ceph, folder):
    api, state, files = host.api, f"--state-dir={host.state_dir}", guest_files()
    run(released, "image", "import", "uefi", uefi_disk(folder), state)
    run(
        *(released, "image", "import", "tiny", f"--command-line={COMMAND_LINE}", state),
        *(f"--kernel={files}/kernel", f"--initramfs={files}/initramfs"),
    )
    api.put("MachineClass", "tiny", capabilities={"cpu": 1, "memory": "256Mi"})
    api.put("Prefix", "net", spec={"prefix": "10.1.0.0/24"})
    api.put("Network", "net")
    api.secret("boot", {"ignition.yaml": b"#cloud-config\nusers: []\n"})
    nic = [ephemeral_nic("eth0", "net")]
    host.machine("uefi", [empty_disk("data")], nic, image="uefi", efiVars=[VARIABLE])
    host.machine("seeded", [ceph.volume(api, "data")], nic, "tiny", ignitionRef={"name": "boot"})
    host.machine("off", image="uefi", power="Off")
    root = {"name": "root", "localDisk": {"image": host.registry.idler}}
    members = {"volumes": [root], "networkInterfaces": nic}
    bootstrap = {"document": '{"ignition": {"version": "3.4.0"}}'}
    api.put("MachineDeployment", "fleet", spec=fleet(2, machine=members, bootstrap=bootstrap))
    provider = {"rfc2136": {"server": "127.0.0.1:1", "keyName": "key"}}
    zone = {"zone": "example.test", "provider": provider, "namespaces": ["default"]}
    api.put("DNSZone", "zone", spec=zone | {"secretRef": {"namespace": "default", "name": "dns"}})
    api.put("DNSRecord", "web", spec={"name": "web.example.test", "type": "TXT", "values": ["a"]})
    eventually(lambda: api.get("MachineDeployment", "fleet")["status"]["availableReplicas"] == 2)
    api.await_devices("off", "root")


def running(virt):
    """Each guest's process, and its devices as libvirt has them."""
    active = virt.connection.listAllDomains(libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE)
    return {
        domain.UUIDString(): (
            Guest(virt, domain.UUIDString()).qemu,
            re.search("<devices>.*</devices>", domain.XMLDesc(), re.DOTALL)[0],
        )
        for domain in active
    }


def identities(api):
    kinds = "Machine", "MachineSet", "NetworkInterface", "Prefix", "Volume"
    return {each["metadata"]["uid"] for kind in kinds for each in api.list(kind)}


def await_every_machine_reconciled(host):
    request = "reconcile.common.ironcore.dev/requested-at"
    for each in host.api.list("Machine"):
        host.api.patch(
            "Machine", each["metadata"]["name"], metadata={"annotations": {request: "1"}}
        )
    eventually(
        lambda: (
            request
            not in str([each["metadata"].get("annotations") for each in host.api.list("Machine")])
        )
    )


def assert_valid_under_todays_crds(api):
    """As new objects, since an update would be excused for fields that it leaves alone."""
    for crd in crds():
        kind = crd["spec"]["names"]["kind"]
        stored = api.list(kind)
        assert stored or kind in NOT_MADE_HERE, f"the release made no {kind}"
        for each in stored:
            strictly = {"dryRun": "All", "fieldValidation": "Strict"}
            api.send("POST", api.url(kind), each | {"metadata": {"name": "copy"}}, **strictly)
            if "status" in each:
                url = api.url(kind, each["metadata"]["name"]) + "/status"
                api.send("PATCH", url, {"status": each["status"]}, "merge-patch+json", **strictly)


@pytest.mark.timeout(600)
def test_todays_code_takes_over_all_that_a_release_made(released, host, virt, ceph, folder):
    api, state = host.api, f"--state-dir={host.state_dir}"
    make_everything(released, host, ceph, folder)
    guests = {name: host.guest(name).await_boot() for name in ("uefi", "seeded")}
    for guest in guests.values():
        eventually(lambda guest=guest: "has address 10.1.0." in guest.serial_log)
        guest.run(f"echo precious | dd of={guest.disk('odb')} conv=fsync")
    hardware = {name: guest.run(HARDWARE) for name, guest in guests.items()}
    firmware = guests["uefi"].xml.findtext("os/loader")
    backup = run(released, "backup", "create", state).strip()
    before = running(virt), identities(api)
    assert len(before[0]) == 4

    host.stop()
    host.command = [POOLLET, "run"]
    said_by_release = len(host.log)
    host.start()
    await_every_machine_reconciled(host)
    definition = guests["uefi"].domain.XMLDesc
    eventually(
        lambda: (
            f'"code":"{firmware}"'
            in definition(libvirt.VIR_DOMAIN_XML_INACTIVE).replace("&quot;", '"')
        )
    )
    assert (running(virt), identities(api)) == before
    assert_valid_under_todays_crds(api)

    api.put("Secret", "newer-than-the-backup")
    host.stop()
    run(POOLLET, "backup", "restore", backup, state)
    host.start()
    assert api.get("Secret", "newer-than-the-backup") is None
    await_every_machine_reconciled(host)
    assert (running(virt), identities(api)) == before
    assert not re.search("attach|detach|power o|orphan", host.log[said_by_release:])

    host.edit("off", power="On")
    for name in guests:
        guest = host.power_cycle(name)
        assert guest.run(HARDWARE) == hardware[name]
        assert guest.run(f"head -n1 {guest.disk('odb')}") == "precious"
    assert guests["uefi"].run("mount -t efivarfs none /mnt; tail -c3 /mnt/Role-*") == "web"
    assert guests["uefi"].reaches(api.get("NetworkInterface", "seeded-eth0")["status"]["ips"][0])
    host.guest("off").await_boot()
    host.stop()
