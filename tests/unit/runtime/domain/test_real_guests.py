"""What Windows, Red Hat, Alpine, Talos and CoreOS each need."""

import io
import json

import pycdlib
import pytest

from poollet.base.errors import Fatal
from poollet.client.launching.first_boot import first_boot
from poollet.runtime.domain.seed import SEED_FORMAT, fw_cfg_name, has_seed, seed_image
from tests.unit.vms import record

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5+/="
TALOS = b"# made by talosctl\nversion: v1alpha1 # its schema\nmachine:\n  type: worker\n"
COREOS = "https://a.example/fedora-coreos-44-qemu.x86_64.qcow2.xz#sha256=0"


def new_vm(data):
    return record(ignition=data, seed_format=SEED_FORMAT)


def in_seed(vm, name):
    iso, content = pycdlib.PyCdlib(), io.BytesIO()
    iso.open_fp(io.BytesIO(seed_image(vm, [])))
    iso.get_file_from_iso_fp(content, joliet_path=f"/{name}")
    return content.getvalue()


def test_ignition_finds_only_its_own_data_but_in_an_older_guest():
    assert fw_cfg_name(new_vm(b"#cloud-config\n")) != "opt/com.coreos/config"
    assert (
        fw_cfg_name(record(ignition=b"#cloud-config\n", seed_format=2)) == "opt/com.coreos/config"
    )
    data, user = first_boot([KEY], b"", "", COREOS)
    assert json.loads(data)["passwd"]["users"] == [{"name": user, "sshAuthorizedKeys": [KEY]}]
    assert (fw_cfg_name(new_vm(data)), has_seed(new_vm(data))) == ("opt/com.coreos/config", False)
    with pytest.raises(Fatal, match="reads only Ignition"):
        first_boot([KEY], b"#cloud-config\n", "file", COREOS)


def test_talos_finds_its_config_in_the_seed():
    vm = new_vm(first_boot([KEY], TALOS, "worker.yaml").data)
    assert has_seed(vm)
    assert in_seed(vm, "user-data") == TALOS


@pytest.mark.parametrize(
    "theirs",
    [b"", b"#cloud-config\nusers:\n- name: a\n  ssh_authorized_keys:\n  - ssh-rsa AAAAB\n"],
)
def test_cloudbase_init_finds_only_the_usual_accounts_keys(theirs):
    keys = [f"{KEY} me: #1", 'command="true" ssh-rsa AAAAC']
    vm = new_vm(first_boot(keys, theirs, "file" if theirs else "").data)
    assert json.loads(in_seed(vm, "meta-data"))["public-keys"] == {"0": {"openssh-key": KEY}}
