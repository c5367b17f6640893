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
def _no_pools_zones_or_machines_of_other_tests(cluster, controller):
    """A Machine left behind would take room in a later test's pool, by waiting or by its name."""
    yield
    api = cluster.api
    pools = {None, *(pool["metadata"]["name"] for pool in api.list("MachinePool"))}
    for kind in ("MachinePool", "DNSZone", "PoolDrain"):
        api.send("DELETE", api.url(kind))
    machines = api.send("GET", f"{cluster.server}/apis/compute.ironcore.dev/v1alpha1/machines")
    for namespace in {
        each["metadata"]["namespace"]
        for each in machines["items"]
        if each["spec"].get("machinePoolRef", {}).get("name") in pools
    }:
        for kind in ("MachineDeployment", "MachineGroup", "MachineSet", "Machine"):
            api.send("DELETE", api.url(kind, namespace=namespace))
    print(controller.log[-3000:])
