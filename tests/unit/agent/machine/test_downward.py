"""Messages recorded from machinepoollet (requests) and libvirt-provider (responses)."""

import base64
import json

import pytest

from iri.v1alpha1 import machine_pb2 as iri
from poollet.agent.machine.desired import downward
from poollet.api.meta import ObjectMeta
from poollet.api.networks.networking import Network
from tests.lab.base import ROOT

RECORDED = json.loads((ROOT / "tests/fixtures/wire.json").read_text())


def recorded(method, side):
    return getattr(iri, method + side.title()).FromString(base64.b64decode(RECORDED[method][side]))


@pytest.mark.parametrize("side", ["request", "response"])
@pytest.mark.parametrize("method", RECORDED)
def test_we_know_every_field_that_they_send(method, side):
    known = recorded(method, side)
    known.DiscardUnknownFields()
    assert known.ByteSize() == recorded(method, side).ByteSize()


def test_the_fields_mean_what_we_take_them_to():
    spec = recorded("CreateMachine", "request").machine.spec
    remote, root = spec.volumes
    assert (spec.class_name, spec.ignition_data) == ("tiny", b"{}")
    assert (root.device, root.local_disk.image.image[-8:]) == ("oda", "/uefi:v1")
    assert (remote.connection.driver, remote.connection.effective_storage_bytes) == (
        "ceph",
        16 << 20,
    )
    assert remote.connection.secret_data["userID"] == b"guest"
    assert recorded("AttachNetworkInterface", "request").network_interface.ips == ["10.0.0.6"]
    assert recorded("UpdateMachinePower", "request").power == iri.POWER_OFF

    (listed,) = recorded("ListMachines", "response").machines
    assert listed.status.state == iri.MACHINE_RUNNING
    assert listed.status.volumes[0].state == iri.VOLUME_ATTACHED
    (offered,) = recorded("Status", "response").machine_class_status
    assert offered.machine_class.capabilities.resources == {"cpu": 1, "memory": 160 << 20}
    assert recorded("Version", "response").runtime_name == "libvirt-provider"


def test_our_attributes_are_theirs_byte_for_byte():
    theirs = recorded("AttachNetworkInterface", "request").network_interface.attributes
    told = {key.rpartition("-")[2]: v for key, v in json.loads(theirs["rawNetworkLabels"]).items()}
    ours = downward.attributes(Network(metadata=ObjectMeta(**told)), "Network", {}, {})
    assert ours == {"rawNetworkLabels": theirs["rawNetworkLabels"]}
