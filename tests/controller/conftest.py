"""These tests have a cluster of their own, as a controller would meddle with all others."""

import pytest

from tests.conftest import cluster_with_classes
from tests.lab.controller import Controller


@pytest.fixture(scope="package")
def cluster(lab_folder):
    with cluster_with_classes(lab_folder / "controlled") as cluster:
        yield cluster


@pytest.fixture(scope="package", autouse=True)
def controller(cluster):
    with Controller(cluster).started() as controller:
        yield controller


@pytest.fixture(autouse=True)
def _no_pools_or_zones_of_other_tests(cluster, controller):
    yield
    for kind in ("MachinePool", "DNSZone"):
        cluster.api.send("DELETE", cluster.api.url(kind))
    machines = f"{cluster.server}/apis/compute.ironcore.dev/v1alpha1/machines"
    for each in cluster.api.send("GET", machines)["items"]:
        if "machinePoolRef" not in each["spec"]:
            cluster.api.inside(each["metadata"]["namespace"]).delete(
                "Machine", each["metadata"]["name"]
            )
    print(controller.log[-3000:])
