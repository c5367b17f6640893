"""One scenario for each pairing of agent and runtime, under IronCore's control plane."""

import pytest

from tests.lab.base import eventually
from tests.lab.host import POOLLET, Daemon, runtime_client
from tests.lab.ironcore import libvirt_provider, local_disk, machinepoollet, program, runtime_flags
from tests.lab.terminal import terminal
from tests.lab.wiretap import wiretap


def ephemeral_nic(name, address):
    spec = {"networkRef": {"name": "net"}, "ipFamilies": ["IPv4"], "ips": [{"value": address}]}
    return {"name": name, "ephemeral": {"networkInterfaceTemplate": {"spec": spec}}}


def ephemeral_volume(name):
    return {"name": name, "ephemeral": {"volumeTemplate": {"spec": {}}}}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("runtime", ["poollet", "libvirt-provider"])
@pytest.mark.parametrize("agent", ["poollet", "machinepoollet"])
def test_a_machines_life(agent, runtime, make_host, daemons, api, virt, ceph, uefi_image, folder):
    host, flags = make_host(), runtime_flags(folder, virt)
    if runtime == "poollet":
        ours = {"state_dir": host.state_dir / "r", "insecure_registry": host.registry.address}
        daemons(Daemon([POOLLET, "runtime"], folder, flags | ours))
    else:
        daemons(libvirt_provider(folder, flags | {"gc_resync_interval": "1s"}))
    with runtime_client(flags["address"]), wiretap(flags["address"], folder / "tap.sock") as calls:
        if agent == "poollet":
            authority = host.cluster.folder / "ca.crt"
            host.start(
                machine_runtime_endpoint=folder / "tap.sock",
                client_ca_file=authority,
                relist_period="1s",
            )
        else:
            daemons(machinepoollet(folder, host, folder / "tap.sock"))
        eventually(
            lambda: (
                host.pool_status()["availableMachineClasses"]
                if api.get("MachinePool", host.pool)
                else None
            )
        )
        api.patch("MachinePool", host.pool, metadata={"labels": {"test": host.pool}})

        api.put("Network", "net")
        api.patch("Network", "net", status={"state": "Available"})
        api.secret("boot", {"ignition.yaml": b"{}"})
        root = {"name": "root", "localDisk": {"image": uefi_image}}
        spec = {
            "machineClassRef": {"name": "tiny"},
            "machinePoolSelector": {"test": host.pool},
            "ignitionRef": {"name": "boot"},
            "volumes": [root, ephemeral_volume("remote")],
            "networkInterfaces": [ephemeral_nic("first", "10.0.0.5")],
        }
        api.put("Machine", "web", spec=spec)
        eventually(lambda: api.get("Volume", "web-remote"))
        ceph.provide(api, "web-remote")
        guest = host.guest("web").await_boot()
        api.await_devices("web", "root", "remote", "first")
        guest.disk("odb-handle-web")

        before = api.get("Machine", "web")["spec"]
        host.edit(
            "web",
            volumes=[*before["volumes"], local_disk("data")],
            networkInterfaces=[*before["networkInterfaces"], ephemeral_nic("second", "10.0.0.6")],
        )
        api.await_devices("web", "root", "remote", "data", "first", "second")
        eventually(lambda: len(guest.disks()) == 3)
        assert len(guest.xml.findall("devices/interface")) == 2
        host.edit("web", volumes=before["volumes"], networkInterfaces=before["networkInterfaces"])
        api.await_devices("web", "root", "remote", "first")
        eventually(lambda: len(guest.disks()) == 2)
        eventually(lambda: len(guest.xml.findall("devices/interface")) == 1)

        with terminal(
            program("irictl-machine"), "exec", guest.id, f"--address=unix://{flags['address']}"
        ) as theirs:
            theirs.ask_the_guest()
            assert theirs.leave() == 0
        if "poollet" in (agent, runtime):
            by_api = f"--kubeconfig={host.cluster.kubeconfig}", f"--namespace={api.namespace}"
            with terminal(POOLLET, "console", "web", *by_api) as ours:
                ours.ask_the_guest()
                assert ours.leave() == 0
            assert_at_rest(calls)
        if runtime == "poollet":
            host.power_cycle("web")

        api.delete("Machine", "web")
        api.await_gone("Machine", "web")
        assert virt.domain_ids() == []


def assert_at_rest(calls):
    """Over three of the agent's own polls, it changes nothing."""

    def a_quiet_stretch():
        start = len(calls)
        eventually(lambda: [c.method for c in calls[start:]].count("Status") >= 3)
        return not any(c.method.startswith(("Attach", "Detach", "Update")) for c in calls[start:])

    assert a_quiet_stretch() or a_quiet_stretch()
