"""The commands of `poollet cluster`, with the tiny guest."""

import base64
import json

import pytest
import yaml

from tests.e2e.test_commands import kubectl
from tests.lab.base import eventually, scratch_folder, sh
from tests.lab.standalone import Standalone

SIZES = "--class=least", "--control-class=least"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(shared_virt):
    with (
        scratch_folder() as folder,
        Standalone(folder, shared_virt, cpu_overcommit=8).started() as site,
    ):
        site.import_tiny_guest("slurm")
        site.api.put("MachineClass", "least", capabilities={"cpu": 1, "memory": "512Mi"})
        yield site


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ("kubernetes k --control-plane=2", "an even number survives no more failures"),
        ("kubernetes k --control-plane=3", "give a --network that is on OVN"),
        ("slurm k --control-plane=3", "the control plane of slurm has 1 members"),
        ("kubernetes k --class=least", "too small for the workers: its memory is 512Mi"),
        ("slurm My.Cluster", "can't name a cluster"),
        ("slurm k --disk=1Gi", "must be at least 4Gi"),
        ("mesos k", "is not one of 'kubernetes', 'slurm'"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(site, arguments, why):
    assert why in site.operator.refused("cluster", "create", *arguments.split())
    assert site.api.list("MachineGroup") == []


def test_a_printed_recipe_applies_and_gives_each_guest_whole_files(site, folder):
    shop, api = site.tenant("shop"), site.api.inside("shop")
    sh("ssh-keygen", "-ted25519", "-N", "", "-C", "$(TOKEN) {{name}}: $$", "-f", folder / "key")
    asked = "kubernetes", "k", "--workers=1", f"--ssh-key={folder}/key.pub"
    printed = shop("cluster", "create", *asked, "--dry-run")
    assert api.list("MachineGroup") == []
    kubectl(shop.home / ".kube/config", "apply", "-f-", input=printed)

    for name in ("k-control-0", "k-worker-0"):
        secret = eventually(lambda n=name: (api.get("Machine", n) or {})["spec"]["ignitionRef"])
        data = eventually(lambda s=secret: (api.get("Secret", s["name"]) or {})["data"])
        document = yaml.safe_load(base64.b64decode(data["ignition.yaml"]))
        assert document["user"]["ssh_authorized_keys"] == [(folder / "key.pub").read_text().strip()]
        for file in document["write_files"]:
            assert ("PRIVATE KEY" in file["content"]) <= (file.get("permissions") == "0600")
            assert "$(ADDRESS)" not in file["content"]
            if file["path"].endswith(".sh") or file["content"].startswith("#!"):
                sh("bash", "-n", input=file["content"])

    login = yaml.safe_load(shop("cluster", "kubeconfig", "k"))
    (address,) = api.get("NetworkInterface", "k-control-0-eth0")["status"]["ips"]
    assert login["clusters"][0]["cluster"]["server"] == f"https://{address}:6443"
    said = shop.refused("cluster", "delete", "k")
    assert "all disks and snapshots of k-control-0, with all objects of the cluster" in said
    assert "k-authority" in said
    shop("cluster", "delete", "k", "--yes")
    eventually(lambda: api.list("Secret") == api.list("NetworkInterface") == [])
    assert "there is no cluster shop/k" in shop.refused("cluster", "status", "k")


def test_a_cluster_is_made_and_scaled_and_a_guests_complaint_ends_the_wait(site):
    user, api = site.operator, site.api
    user("cluster", "create", "slurm", "hpc", "--workers=0", *SIZES, "--no-wait")
    assert "exists" in user.refused("cluster", "create", "slurm", "hpc", *SIZES)
    api.await_state("hpc-control-0", "Running")
    guest = site.guest("hpc-control-0").await_boot()
    guest.run("httpd -p 8099 -h /www")
    assert "scaled to 0" in user("cluster", "scale", "hpc", "--workers=0")
    shown = json.loads(user("cluster", "status", "hpc", "-ojson"))
    assert [group["state"] for group in shown["groups"]] == ["Complete", "Complete"]
    assert "is no Kubernetes cluster" in user.refused("cluster", "kubeconfig", "hpc")

    user("cluster", "scale", "hpc", "--workers=1", "--no-wait")
    api.await_state("hpc-worker-0", "Running")
    worker = site.guest("hpc-worker-0").await_boot()
    worker.run('echo "cluster error:" its image lacks the program slurmd')
    said = user.refused("cluster", "scale", "hpc", "--workers=1")
    assert "hpc-worker-0 can't join: its image lacks the program slurmd" in said
    user("cluster", "delete", "hpc", "--yes")
    assert api.list("Machine") == []
