"""The agent's rules: a Machine and the objects that it names give what its VM should have."""

import pytest

from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.machine.desired.inputs import Unreadable
from poollet.agent.machine.desired.resolve import Unknown, resolve
from poollet.api.core import Secret
from poollet.api.meta import POOL_LABEL, Key, Need
from poollet.api.networks.ipam import Prefix
from poollet.api.networks.networking import Network, NetworkInterface
from poollet.api.storage import Volume
from tests.unit.machines import OPTIONS, OURS, machine, made, resolved

KEYS = made(Secret, "keys", data={"userKey": "a2V5"})
NETWORK = made(Network, "lan")
WITH_VOLUME = machine(volumes=[{"name": "data", "volumeRef": {"name": "db"}}])
WITH_NIC = machine(networkInterfaces=[{"name": "eth0", "networkInterfaceRef": {"name": "nic"}}])


def volume(claim=OURS, state="Available", metadata=None, **spec):
    access = {"driver": "ceph", "handle": "h", "secretRef": {"name": "keys"}}
    status = {"state": state, "access": access}
    return made(Volume, "db", metadata, spec={"claimRef": claim, **spec}, status=status)


def nic(*ips, **spec):
    spec |= {"networkRef": {"name": "lan"}, "machineRef": OURS, "ips": list(ips)}
    return made(NetworkInterface, "nic", spec=spec)


def prefix(phase):
    owner = {"apiVersion": "v", "kind": "k", "name": "nic", "uid": "nic-uid", "controller": True}
    content = {"spec": {"prefix": "10.0.0.7/32"}, "status": {"phase": phase}}
    return made(Prefix, "nic-0", {"ownerReferences": [owner]}, **content)


# Each row: the objects that exist, why the device is unknown, and the object that is waited for.
# fmt: off
UNKNOWN_VOLUMES = [
    ([], "Volume prod/db does not exist", "Volume prod/db"),
    ([volume(claim=None)], "is not claimed yet", "Volume prod/db"),
    ([volume(claim=None, unclaimable=True)], "is unclaimable", "Volume prod/db"),
    ([volume({"name": "other", "uid": "x"})], "is claimed by Machine prod/other", "Volume prod/db"),
    ([volume({"name": "web", "uid": "x"})], "by an earlier Machine prod/web", "Volume prod/db"),
    ([volume(metadata={"labels": {POOL_LABEL: "far"}})], "orphan on pool far", "Volume prod/db"),
    ([volume(state="Error")], "is Error, not Available", "Volume prod/db"),
    ([volume()], "Secret prod/keys does not exist", "Secret prod/keys"),
    ([volume(), made(Secret, "keys")], "Secret prod/keys is empty", "Secret prod/keys"),
    ([volume(encryption={"secretRef": {"name": "luks"}}), KEYS], "not exist", "Secret prod/luks"),
]
UNKNOWN_NICS = [
    ([], "does not exist", "NetworkInterface prod/nic"),
    ([nic()], "does not exist", "Network prod/lan"),
    ([nic({"value": "ten"}), NETWORK], "is no IP address", "NetworkInterface prod/nic"),
    ([nic({"ephemeral": {}}), NETWORK], "does not exist", "Prefix prod/nic-0"),
    ([nic({"ephemeral": {}}), NETWORK, prefix("Pending")], "not Allocated", "Prefix prod/nic-0"),
    ([nic(virtualIP={}), NETWORK], "has a virtualIP, which nothing serves", "Network prod/lan"),
]
# fmt: on


@pytest.mark.parametrize(
    ("subject", "objects", "why", "awaited"),
    [(WITH_VOLUME, *row) for row in UNKNOWN_VOLUMES] + [(WITH_NIC, *row) for row in UNKNOWN_NICS],
)
def test_a_device_that_is_not_ready_is_unknown_and_never_absent(subject, objects, why, awaited):
    desired = resolved(subject, *objects)
    (device,) = (desired.volumes | desired.nics).values()
    assert isinstance(device, Unknown)
    assert why in device.why
    assert list(map(str, desired.awaited)) == [awaited]


def test_an_object_that_may_not_be_read_is_not_taken_for_missing():
    inputs = {Need(Volume, Key("prod", "db")): Unreadable("forbidden")}
    desired = resolve(WITH_VOLUME, inputs, None, OPTIONS)
    assert desired.volumes["data"].why == "Volume prod/db can't be read: forbidden"


def test_a_ready_volume_has_its_keys_and_size():
    wanted = resolved(WITH_VOLUME, volume(resources={"storage": "1Ki"}), KEYS).volumes["data"]
    assert (wanted.device, wanted.connection.driver) == ("oda", "ceph")
    assert wanted.connection.secret_data == {"userKey": b"key"}
    assert wanted.connection.effective_storage_bytes == 1024


@pytest.mark.parametrize(
    ("objects", "addresses"),
    [
        ([nic()], []),
        ([nic({"value": "10.0.0.5"}, {"value": "FD00::0005"})], ["10.0.0.5", "fd00::5"]),
        ([nic({"ephemeral": {}}), prefix("Allocated")], ["10.0.0.7"]),
    ],
)
def test_a_ready_nic_has_its_addresses(objects, addresses):
    assert resolved(WITH_NIC, NETWORK, *objects).nics["eth0"].ips == addresses


@pytest.mark.parametrize(
    ("entry", "disk"),
    [
        ({"emptyDisk": {}}, {}),
        ({"emptyDisk": {"sizeLimit": "1Mi"}}, {"size_bytes": 1 << 20}),
        ({"localDisk": {"image": "debian"}}, {"image": {"image": "debian"}}),
    ],
)
def test_a_local_disk_needs_no_other_object(entry, disk):
    desired = resolved(machine(volumes=[{"name": "root"} | entry]))
    assert desired.volumes == {"root": iri.Volume(name="root", device="oda", local_disk=disk)}


def test_first_boot_data_is_needed_only_until_the_vm_exists():
    subject = machine(ignitionRef={"name": "keys", "key": "userKey"})
    assert isinstance(resolved(subject).ignition, Unknown)
    assert resolved(subject, KEYS).ignition == b"key"
    assert resolved(subject, vm=iri.Machine(spec={"ignition_data": b"old"})).ignition == b"old"
