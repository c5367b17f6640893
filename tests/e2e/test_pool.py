import os

import psutil

from tests.lab.base import eventually, unique
from tests.lab.host import POOLLET, Daemon, runtime_client


def test_the_pool_registers_and_reports(make_host, api):
    host = make_host(topology_region_label="north", topology_zone_label="n1").start()
    status = eventually(host.pool_status)
    pool = api.get("MachinePool", host.pool)

    assert pool["spec"] == {"providerID": f"poollet://{host.pool}"}
    assert status["state"] == "Ready"
    assert [(c["type"], c["status"], c["reason"]) for c in status["conditions"]] == [
        ("Ready", "True", "HeartbeatReceived")
    ]
    assert status["addresses"][0] == {"type": "InternalIP", "address": "127.0.0.1"}
    assert status["daemonEndpoints"] == {"machinepoolletEndpoint": {"port": host.port}}
    assert {"name": "tiny"} in status["availableMachineClasses"]
    assert status["allocatable"] == status["capacity"]
    lease = api.inside("ironcore-machinepool-lease").get("Lease", host.pool)
    assert lease["spec"]["leaseDurationSeconds"] == 40

    taints = [{"key": "mine", "effect": "NoSchedule"}]
    api.patch("MachinePool", host.pool, metadata={"labels": None}, spec={"taints": taints})
    labels = eventually(lambda: api.get("MachinePool", host.pool)["metadata"]["labels"])
    assert labels == {"topology.ironcore.dev/region": "north", "topology.ironcore.dev/zone": "n1"}
    assert api.get("MachinePool", host.pool)["spec"]["taints"] == taints


def test_one_ledger_serves_all_classes_and_counts_foreign_domains(make_host, virt):
    host = make_host(cpu_overcommit=round(8.5 / os.cpu_count(), 4)).start()

    def room():
        return host.allocatable("tiny"), host.allocatable("small")

    assert eventually(room) == (8, 4)
    host.machine("a", power="Off")
    host.machine("b", size="small", power="Off")
    host.machine("waiting", ignitionRef={"name": "missing"})
    host.api.await_condition("waiting", "does not exist")
    eventually(lambda: room() == (5, 2))  # one that waits for an object holds no room
    foreign = virt.connection.createXML(
        "<domain type='qemu'><name>other</name><memory unit='MiB'>64</memory><vcpu>2</vcpu>"
        "<os><type>hvm</type></os></domain>"
    )
    eventually(lambda: room() == (3, 1))
    assert foreign.isActive()
    foreign.destroy()
    eventually(lambda: room() == (5, 2))


def test_classes_come_and_go_and_only_those_that_can_run_are_offered(make_host, api):
    memory = psutil.virtual_memory().total
    host = make_host(reserved_memory=memory - (1100 << 20), relist_period="1h").start()
    fits, huge, gpu = unique("fits"), unique("huge"), unique("gpu")
    api.put("MachineClass", huge, capabilities={"cpu": 1, "memory": "2780Gi"})
    api.put("MachineClass", gpu, capabilities={"cpu": 1, "memory": "64Mi", "amd.com/gpu": 1})
    api.put("MachineClass", fits, capabilities={"cpu": 1, "memory": "0.5Gi"})

    def offered():
        return {each["name"] for each in host.pool_status()["availableMachineClasses"]}

    assert eventually(lambda: host.allocatable(fits)) == 2
    assert not offered() & {huge, gpu}
    api.delete("MachineClass", fits)
    eventually(lambda: fits not in offered())
    assert f"class/machine.{fits}" not in host.pool_status()["capacity"]


def test_the_agent_alone_maps_classes_and_tells_when_its_runtime_is_away(
    make_host, api, virt, registry, folder
):
    (folder / "classes").write_text(
        "- {metadata: {name: t1}, capabilities: {cpu: 1, memory: 160Mi}}"
    )
    socket = folder / "iri.sock"
    flags = {
        "address": socket,
        "state_dir": folder / "runtime",
        "libvirt_uri": virt.uri,
        "supported_machine_classes": folder / "classes",
        "insecure_registry": registry.address,
    }
    runtime = Daemon([POOLLET, "runtime"], folder, flags)
    host = make_host(
        machine_runtime_endpoint=f"unix://{socket}",
        machine_downward_api_label="team=metadata.labels['team']",
        machine_downward_api_annotation="who=metadata.name",
        nic_downward_api_annotation="who=metadata.name",
    ).start()
    assert eventually(host.pool_status)["conditions"][0]["reason"] == "RuntimeUnreachable"

    try:
        runtime.launch()
        eventually(lambda: host.pool_status()["availableMachineClasses"] == [{"name": "tiny"}])
        nics = [api.nic("eth0", "10.0.0.5")]
        host.idler("web", nics=nics, metadata={"labels": {"team": "a"}})
        qemu = host.guest("web").qemu
        with runtime_client(socket) as client:
            (vm,) = client.list_machines()
            prefix = "downward-api.machinepoollet.ironcore.dev/"
            assert vm.spec.class_name == "t1"
            assert vm.metadata.labels[prefix + "team"] == "a"
            assert vm.metadata.annotations[prefix + "who"] == "web"
            told = vm.spec.network_interfaces[0].attributes["rawNICAnnotations"]
            assert told == f'{{"{prefix}who":"eth0"}}'

            host.stop()
            host.start(machine_downward_api_label=None, nic_downward_api_annotation=None)
            eventually(
                lambda: (
                    "rawNICAnnotations"
                    not in client.list_machines()[0].spec.network_interfaces[0].attributes
                )
            )
        assert host.guest("web").qemu == qemu
        assert "detach" not in host.log
        runtime.stop()
        eventually(lambda: host.pool_status()["state"] == "Error")
    finally:
        runtime.kill()


def test_a_second_agent_waits_for_the_lease_of_the_first(make_host):
    quick = {"heartbeat_interval": "200ms", "heartbeat_lease_duration": "5s"}
    first = make_host(**quick).start()
    second = make_host(pool_name=first.pool, **quick).launch()
    second.await_log("another agent runs under this pool name")
    first.await_heartbeats(3)
    assert "registered" not in second.log
    first.kill()
    second.await_log("registered")
