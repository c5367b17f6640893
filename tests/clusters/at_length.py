"""`./dev cluster-test`: the recipes with their real programs."""

import base64
import contextlib
import shlex

import pytest

from poollet.api.networks.chassis import GATEWAY, HAS_OVN
from poollet.controlplane.programs import find_programs
from tests.lab.base import call, eventually, scratch_folder, sh
from tests.lab.controller import await_reason
from tests.lab.images import Registry
from tests.lab.ovn import add_switch, network, outside, public_range
from tests.lab.sites import OURS, lan_with_sites
from tests.lab.standalone import User

pytestmark = pytest.mark.timeout(7200)
TIMEOUT = 3000  # seconds
CLASSES = {"small": {"cpu": 1, "memory": "768Mi"}, "large": {"cpu": 1, "memory": "2Gi"}}


class Place:
    """One standalone host, and its user."""

    def __init__(self, folder, site, images, **flags):
        self.folder, self.site = folder, site
        for name, image in images.items():
            done = site.cli("image", "import", name, image)
            assert done.returncode == 0, done.stderr
        flags |= {"standalone": "true", "standalone_address": "0.0.0.0:6443", "cpu_overcommit": 8}
        site.start(heartbeat_lease_duration="60s", **flags)
        self.api = site.admin()
        admin = (site.state / "kubeconfig").read_text()
        self.user = User(folder, admin.replace("127.0.0.1", site.address))
        for name, size in CLASSES.items():
            self.api.put("MachineClass", name, capabilities=size)

    def create(self, *arguments):
        return self.user("cluster", "create", *arguments, f"--timeout={TIMEOUT}s")

    def run(self, machine, script):
        return self.user("ssh", machine, f"sudo sh -ec {shlex.quote(script)}").strip()

    def uid(self, machine):
        return (self.api.get("Machine", machine) or {})["metadata"]["uid"]

    def replace(self, machine):
        old = self.uid(machine)
        self.user("delete", machine, "--yes")

        def is_back():
            is_ready = self.api.condition(machine, "GuestReady")["status"] == "True"
            return self.uid(machine) != old and is_ready

        eventually(lambda: self.uid(machine) != old)
        eventually(is_back, TIMEOUT, every=2)

    def start_scaling(self, name, workers):
        self.user("cluster", "scale", name, f"--workers={workers}", "--no-wait")

    def kubectl_for(self, name, there):
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(self.user("cluster", "kubeconfig", name))
        program = call(find_programs(print))["kubectl"]
        return lambda *arguments: sh(*there, program, "--kubeconfig", path, *arguments)


@pytest.fixture
def site():
    with scratch_folder() as folder, lan_with_sites(folder, 1) as (site,):
        site.folder = folder
        yield site
        assert "Traceback" not in site.log


@pytest.fixture
def place(site, images):
    return Place(site.folder, site, images)


def soon(check):
    def tried():
        try:
            return check()
        except RuntimeError as error:
            raise AssertionError(error) from None

    return eventually(tried, TIMEOUT, every=3)


def test_slurm(place):
    def control(script):
        return place.run("hpc-control-0", f"cd /tmp; {script}")

    place.create("slurm", "hpc", "--workers=2", "--class=small", "--control-class=small")
    hosts = control("srun --nodes=2 hostname")
    assert sorted(hosts.split()) == ["hpc-worker-0", "hpc-worker-1"]
    assert control("sinfo --noheader --format '%c %m'") == "1 499"
    assert control(
        "srun sh -c 'cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/../memory.max'"
    ) == str(499 << 20)
    soon(lambda: 'slurm_nodes{state="idle"} 2' in control("curl --silent localhost:9100/metrics"))

    wait = "until [ -e /tmp/done ]; do sleep 1; done"
    running = control(f"sbatch --parsable --nodelist=hpc-worker-1 --wrap='{wait}'")
    waiting = control("sbatch --parsable --hold --wrap=hostname")
    soon(lambda: f"{running} RUNNING" in control("squeue --format '%i %T'"))
    place.replace("hpc-control-0")
    queue = control("squeue --noheader --sort=i --format '%i %T'")
    assert queue.splitlines() == [f"{running} RUNNING", f"{waiting} PENDING"]

    place.start_scaling("hpc", 1)
    soon(lambda: "hpc-worker-1 draining" in control("sinfo --Node --format '%N %T'"))
    assert "hpc-worker-1 is leaving" in place.user("cluster", "status", "hpc")
    assert f"{running} RUNNING" in control("squeue --format '%i %T'")
    place.run("hpc-worker-1", "touch /tmp/done")
    place.user("cluster", "scale", "hpc", "--workers=1")
    assert "JobState=COMPLETED" in control(f"scontrol show job {running}")
    assert control("sinfo --noheader --Node --format %N") == "hpc-worker-0"

    assert "the job queue" in place.user.refused("cluster", "delete", "hpc")
    place.user("cluster", "delete", "hpc", "--yes")
    eventually(lambda: place.api.list("Secret") == place.api.list("NetworkInterface") == [])


def test_an_image_without_the_program_is_named(place):
    wrong = "--image=kubernetes", "--workers=0", "--control-class=small"
    said = place.user.refused("cluster", "create", "slurm", "hpc", *wrong)
    assert "hpc-control-0 can't join: its image lacks the program slurmctld" in said


def test_kubernetes(place):
    place.create("kubernetes", "k", "--workers=2", "--class=small", "--control-class=large")
    kubectl = place.kubectl_for("k", place.site.there)
    assert kubectl("get", "nodes", "--no-headers").split()[1::5] == ["Ready", "Ready"]

    with registry_for(place, "k-worker-0", "k-worker-1") as image:
        serve = "/busybox", "httpd", "-f", "-h", "/etc"
        kubectl("cordon", "k-worker-0")
        kubectl("create", "deployment", "web", f"--image={image}", "--", *serve)
        pod = soon(lambda: running_pod(kubectl, "k-worker-1"))
        page = f"/api/v1/namespaces/default/pods/{pod}/proxy/hostname"
        assert soon(lambda: kubectl("get", "--raw", page)).strip() == pod
        kubectl("uncordon", "k-worker-0")
        kubectl("expose", "deployment", "web", "--port=80")
        service = kubectl("get", "service", "web", "--output=jsonpath={.spec.clusterIP}")
        get = f"curl --silent --max-time 10 {service}/hostname || true"
        soon(lambda: place.run("k-worker-0", get) == pod)

        place.user("cluster", "scale", "k", "--workers=1")
        assert kubectl("get", "nodes", "--output=name").split() == ["node/k-worker-0"]
        assert "Killing" in kubectl("get", "events", f"--field-selector=involvedObject.name={pod}")
        pod = soon(lambda: running_pod(kubectl, "k-worker-0"))

    snapshot = place.run("k-control-0", "etcd-snapshot")
    kubectl("create", "configmap", "later")
    place.replace("k-control-0")
    assert kubectl("get", "configmap", "later")
    place.run("k-control-0", f"etcd-restore {snapshot}")
    assert "later" not in soon(lambda: kubectl("get", "configmaps"))
    assert running_pod(kubectl, "k-worker-0") == pod
    await_reason(place.api, "MachineGroup", "k-worker", "Complete")


def test_three_members_behind_one_address(site, images):
    with contextlib.ExitStack() as stack:
        there = stack.enter_context(outside())
        add_switch(site, stack)
        place = Place(site.folder, site, images, standalone_ovn="true", ovn_uplink_bridge="br-ex")
        eventually(lambda: HAS_OVN in place.api.get("MachinePool", site.pool)["metadata"]["labels"])
        place.api.patch("MachinePool", site.pool, metadata={"labels": {GATEWAY: "true"}})
        public_range(place.api)
        network(place.api, "cloud", "10.0.0.0/24")
        sizes = "--control-plane=3", "--workers=1", "--class=small", "--control-class=large"
        place.create("kubernetes", "k", "--network=cloud", *sizes)
        kubectl = place.kubectl_for("k", there)
        assert " Ready " in kubectl("get", "nodes")
        kubectl("create", "configmap", "kept")

        def voters(machine):
            members = place.run(machine, "set -a; . /etc/etcd.env; etcdctl member list")
            return members.count(", false")

        assert voters("k-control-0") == 3
        place.user("delete", "k-control-0", "--yes", "--discard-disks")
        assert soon(lambda: kubectl("get", "configmap", "kept"))
        place.user("cluster", "scale", "k", "--workers=1")
        assert voters("k-control-0") == 3
        place.user("stop", "k-control-1")
        soon(lambda: kubectl("delete", "configmap", "kept"))


@contextlib.contextmanager
def registry_for(place, *workers):
    """Gives an image in it, of the guests' own busybox."""
    layer = base64.b64decode(place.run(workers[0], "tar -cC /usr/bin busybox | base64"))
    with Registry(place.folder / "registry", ip=OURS).started() as registry:
        folder = f"/etc/containerd/certs.d/{registry.address}"
        plain = f'[host."http://{registry.address}"]'
        for worker in workers:
            place.run(worker, f"mkdir -p {folder}; echo '{plain}' >{folder}/hosts.toml")
        yield registry.push_container("web", layer)


def running_pod(kubectl, node):
    selector = f"--field-selector=status.phase=Running,spec.nodeName={node}"
    return kubectl("get", "pods", selector, "--output=jsonpath={.items[*].metadata.name}")
