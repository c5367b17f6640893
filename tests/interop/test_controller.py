"""Under IronCore, the controller keeps to fleets and DNS."""

from poollet.manifests.parts import manifests_of
from tests.lab.base import eventually
from tests.lab.controller import Controller, await_reason, ephemeral_nic, fleet
from tests.lab.dns import Bind, add_zone


def test_a_deployment_rolls_and_has_its_name_on_ironcore(cluster, api, make_host, folder):
    for part in ("own-crds", "controller"):
        for manifest in manifests_of(part, "poollet-system", "poollet"):
            cluster.api.apply(manifest)
    host = make_host(gc_vm_graceful_shutdown_timeout="0").start()
    nic = ephemeral_nic()
    nic["ephemeral"]["networkInterfaceTemplate"]["spec"] |= {
        "ipFamilies": ["IPv4"],
        "ips": [{"value": "10.0.0.5"}],
    }
    api.patch("MachinePool", host.pool, metadata={"labels": {"test": host.pool}})
    machine = {"networkInterfaces": [nic], "machinePoolSelector": {"test": host.pool}}
    named = {"annotations": {"poollet.dev/dns-name": "web.example.test"}}
    with Controller(cluster).started() as controller, Bind(folder / "dns").started() as bind:
        assert "are left to its controllers" in controller.log
        add_zone(api, bind)
        api.put("Network", "net")
        for version in "12":
            spec = fleet(1, version, machine, bootstrap={"document": "{}"})
            api.put("MachineDeployment", "web", named, spec=spec)
            await_reason(api, "MachineDeployment", "web", "Complete")
            eventually(lambda: bind.look_up("web", "A") == ["10.0.0.5"])
        eventually(
            lambda: [m["metadata"]["labels"]["version"] for m in api.list("Machine")] == ["2"]
        )
        assert not any("networkinterfaces" in path for path in controller.writes())
        api.patch("MachineDeployment", "web", spec={"replicas": 0})
        eventually(lambda: not api.list("Machine"))
