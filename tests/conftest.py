import contextlib
import signal
from pathlib import Path

import hypothesis
import pytest

from tests.lab.base import scratch_folder
from tests.lab.ceph import Ceph
from tests.lab.cluster import Cluster
from tests.lab.host import Host
from tests.lab.images import Registry, download_then_leave_the_network, uefi_disk
from tests.lab.virt import Virt

pytest.register_assert_rewrite("tests.lab.invariants")
hypothesis.settings.register_profile("ci", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("ci")
# A job in the background ignores these, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

WITHOUT_REAL_PARTS = ("unit", "simulation", "fuzz")
SHORT_LAST = {"integration": 1, "simulation": 2, "fuzz": 3, "unit": 3}
CLASSES = {"tiny": {"cpu": 1, "memory": "160Mi"}, "small": {"cpu": 2, "memory": "256Mi"}}


def _suite_of(item):
    return item.path.relative_to(Path(__file__).parent).parts[0]


def pytest_collection_modifyitems(items):
    """The short tests come last, so that no worker is left alone with a long one."""
    items.sort(key=lambda item: SHORT_LAST.get(_suite_of(item), 0))


@pytest.fixture(scope="session", autouse=True)
def _private_network(request):
    """Only tests against real parts need it, and so root."""
    if any(_suite_of(item) not in WITHOUT_REAL_PARTS for item in request.session.items):
        download_then_leave_the_network()


@pytest.fixture(scope="session")
def lab_folder():
    with scratch_folder() as folder:
        yield folder


@pytest.fixture
def folder():
    with scratch_folder() as folder:
        yield folder


@contextlib.contextmanager
def cluster_with_classes(folder):
    with Cluster(folder).started() as cluster:
        for name, capabilities in CLASSES.items():
            cluster.api.put("MachineClass", name, capabilities=capabilities)
        yield cluster


@pytest.fixture(scope="session")
def cluster(lab_folder):
    with cluster_with_classes(lab_folder / "cluster") as cluster:
        yield cluster


@pytest.fixture
def own_cluster(folder):
    """For a test that does to the API what others could not bear."""
    with cluster_with_classes(folder / "cluster") as cluster:
        yield cluster


@pytest.fixture
def api(cluster):
    return cluster.api.in_new_namespace()


@pytest.fixture(scope="session")
def shared_virt(lab_folder):
    with Virt(lab_folder / "virt").started() as virt:
        yield virt


@pytest.fixture
def virt(shared_virt):
    yield shared_virt
    shared_virt.clear()


@pytest.fixture(scope="session")
def registry(lab_folder):
    with Registry(lab_folder / "registry").started() as registry:
        registry.guest = registry.push_guest("guest")
        registry.idler = registry.push_idler("idler")
        yield registry


@pytest.fixture(scope="session")
def uefi_image(lab_folder, registry):
    return registry.push("uefi", {"rootfs": uefi_disk(lab_folder)})


@pytest.fixture(scope="session")
def ceph(lab_folder):
    with Ceph(lab_folder / "ceph").started() as ceph:
        yield ceph


@pytest.fixture
def make_host(folder, cluster, virt, registry, api):
    hosts = []

    def make(cluster=cluster, virt=virt, api=api, **flags):
        hosts.append(Host(folder, cluster, virt, registry, api, **flags))
        return hosts[-1]

    yield make
    for host in hosts:
        host.kill()
        print(host.log)
    assert not any("Traceback" in host.log for host in hosts)


@pytest.fixture
def host(make_host):
    return make_host().start()
