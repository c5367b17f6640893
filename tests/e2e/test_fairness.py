"""Machines that can't run keep none from running that could."""

import os

import psutil

from poollet.kube.waits import MOST_SINGLE_WATCHES
from tests.lab.base import eventually


def missing_nics(name, count):
    return [{"name": f"n{n}", "networkInterfaceRef": {"name": f"{name}-{n}"}} for n in range(count)]


def test_waiting_machines_cost_few_watches_and_no_room_and_still_wake(host, api):
    room = eventually(host.allocatable)
    for number in range(20):
        host.idler(f"w{number}", nics=missing_nics(f"w{number}", 28))
    for number in range(20):
        api.await_condition(f"w{number}", "does not exist")
    eventually(lambda: host.allocatable() == room)
    connections = psutil.Process(host.process.pid).net_connections("tcp")
    assert len(connections) < MOST_SINGLE_WATCHES + 80
    assert len(api.list("Event")) <= 20 * 3

    host.idler("late", nics=missing_nics("late", 1))
    api.await_condition("late", "does not exist")
    api.nic("late-0", "10.0.0.5")
    api.await_state("late", "Running")


def test_a_machine_whose_image_is_missing_holds_no_room_and_takes_none_that_is_gone(
    make_host, api, folder
):
    host = make_host(cpu_overcommit=round(1.5 / os.cpu_count(), 4)).start()
    host.machine("early", image="not-imported", power="Off")
    api.await_condition("early", "names no registry", "VolumesReady")
    host.machine("sound", power="Off")
    api.await_devices("sound", "root")

    (folder / "disk").write_bytes(b"disk")
    host.cli("image", "import", "not-imported", folder / "disk")
    api.await_condition("early", "it waits for capacity")
    api.delete("Machine", "sound")
    api.await_devices("early", "root")
    eventually(lambda: host.allocatable() == 0)
