"""Single histories that once went wrong, or would."""

import asyncio
import gc
import os
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import pytest

from iri.v1alpha1 import machine_pb2 as iri
from iri.v1alpha1.extension_pb2 import Update
from poollet.api.compute import Machine
from poollet.api.meta import POOL_LABEL, Key
from poollet.kube.errors import Denied
from poollet.runtime.model.record import Record
from tests.lab.host import empty_disk
from tests.simulation.world import simulate


def remote(name, volume, **more):
    return {"name": name, "volumeRef": {"name": volume}, **more}


def the_domain(world):
    (domain,) = world.libvirt.domains.values()
    return domain


def test_a_machine_whose_volume_went_to_another_does_not_power_on():
    async def story(world):
        world.machine("a", volumes=[remote("root", "v1")], power="Off")
        await world.settle()
        world.api.patch(
            "Volume",
            "v1",
            spec={"claimRef": {"name": "elsewhere", "uid": "other"}},
            metadata={"labels": None},
        )
        world.api.patch("Machine", "a", spec={"power": "On"})
        await asyncio.sleep(60)
        assert not the_domain(world).isActive()

    simulate(story)


def test_a_new_root_volume_is_there_at_the_first_boot_and_is_booted_from():
    async def story(world):
        data = {"name": "data", "device": "odb", "emptyDisk": {"sizeLimit": 4096}}
        world.machine("a", volumes=[remote("root", "v1", device="oda"), data], power="Off")
        await world.settle()
        volumes = [remote("root", "v2", device="oda"), data]
        world.api.patch("Machine", "a", spec={"volumes": volumes, "power": "On"})
        await world.settle()
        assert "attach" not in world.effects
        root = ElementTree.fromstring(the_domain(world).XMLDesc()).find("devices/disk/boot/..")
        assert (root.find("source").get("name"), root.find("address").get("bus")) == (
            "pool/v2",
            "0x1",
        )

    simulate(story)


def test_a_renamed_volume_is_never_in_the_guest_twice():
    async def story(world):
        world.machine("a", volumes=[remote("old", "v1")])
        await world.settle()
        world.libvirt.later = lambda _: None  # the guest does not let go
        world.api.patch("Machine", "a", spec={"volumes": [remote("new", "v1")]})
        await asyncio.sleep(30)
        assert the_domain(world).XMLDesc().count("pool/v1") == 1

    simulate(story)


def test_a_volume_whose_handle_is_briefly_empty_stays():
    async def story(world):
        world.machine("a", volumes=[remote("root", "v1")])
        await world.settle()
        world.api.patch("Volume", "v1", status={"access": {"handle": ""}})
        await asyncio.sleep(30)
        assert "detach" not in world.effects

    simulate(story)


def test_a_volume_passes_at_once_between_two_machines_of_one_host():
    async def story(world):
        for name in "ab":
            world.machine(name, volumes=[remote("root", "v1")])
            await world.settle()
        world.api.delete("Machine", "a")
        await world.settle()
        assert world.api.get("Machine", "b")["status"]["state"] == "Running"

    simulate(story)


def test_a_late_event_from_before_a_restart_stops_nothing():
    async def story(world):
        world.machine("a")
        await world.settle()
        the_domain(world).end()
        await world.settle()
        effects = list(world.effects)
        world.libvirt.announce(the_domain(world))
        await world.settle()
        assert world.effects == effects

    simulate(story)


def test_a_machine_made_again_behind_a_gap_in_the_watch_gets_its_own_vm():
    async def story(world):
        api = world.api
        world.machine("a")
        await world.settle()
        first = the_domain(world)
        api.watches_held = True
        api.delete("Machine", "a")
        api.patch("Machine", "a", metadata={"finalizers": None})
        world.machine("a")
        api.expire_watches()
        await world.settle()
        assert first.isActive()
        assert world.is_orphan(first.UUIDString())
        assert len(world.libvirt.domains) == 2

    simulate(story)


def test_of_two_vms_for_one_machine_none_is_changed_and_both_are_named():
    async def story(world):
        world.machine("a")
        await world.settle()
        runtime = world.daemon.service
        (first,) = await runtime.list_machines()
        twin = await runtime.create_machine(iri.Machine(spec={"class_name": "tiny", "power": 1}))
        await runtime.update_vm(twin.metadata.id, Update(labels={"labels": first.metadata.labels}))
        world.api.patch("Machine", "a", spec={"power": "Off"})
        await asyncio.sleep(30)
        message = world.api.get("Machine", "a")["status"]["conditions"][0]["message"]
        assert f"{first.metadata.id} and {twin.metadata.id}" in message
        assert len(world.libvirt.domains) == 2
        assert "shut down" not in world.effects

    simulate(story)


def test_many_lives_leave_no_task_and_no_object_behind():
    async def story(world):
        sizes = []
        for _ in range(3):
            for _ in range(10):
                name = f"web-{len(world.api.history)}"
                world.machine(name, volumes=[remote("root", "v1")], ignitionRef={"name": name})
                await asyncio.sleep(1)
                world.api.create("Secret", name, data={"ignition.yaml": "e30="})
                await asyncio.sleep(1)
                world.api.delete("Machine", name)
                await asyncio.sleep(10)
            await world.settle()
            gc.collect()
            ours = (each for each in gc.get_objects() if isinstance(each, Machine | Record | Key))
            sizes.append((len(asyncio.all_tasks()), len(list(ours))))
        assert sizes[2][0] == sizes[0][0]
        assert sizes[2][1] < sizes[0][1] + 10  # each worker holds on to its last key

    simulate(story)


def test_a_volume_that_qemu_has_and_libvirt_lost_keeps_its_claim_until_the_guest_lets_go():
    async def story(world):
        api, in_its_time = world.api, []
        world.machine("a")
        await world.settle()
        world.libvirt.dies_in_next_plug, world.libvirt.later = True, in_its_time.append
        for volumes in ([remote("data", "v1")], []):  # the detach comes before any retry
            api.patch("Machine", "a", spec={"volumes": volumes})
            await asyncio.sleep(30)
        world.libvirt.away = False
        await asyncio.sleep(30)
        assert api.get("Volume", "v1")["spec"]["claimRef"]["name"] == "a"
        in_its_time.pop()()
        await world.settle()
        assert the_domain(world).isActive()
        assert "claimRef" not in api.get("Volume", "v1")["spec"]

    simulate(story)


@pytest.mark.parametrize("milliseconds", range(0, 24, 2))
def test_a_forced_deletion_is_noticed_at_any_point_of_a_reconcile(milliseconds):
    async def story(world):
        world.machine("a")
        await world.settle()
        world.api.patch("Machine", "a", spec={"volumes": [remote("data", "v1")]})
        await asyncio.sleep(milliseconds / 1000)
        world.api.delete("Machine", "a")
        world.api.patch("Machine", "a", metadata={"finalizers": None})
        await world.settle()

    assert simulate(story).libvirt.domains == {}


def test_a_machine_that_is_bound_elsewhere_leaves_an_orphan_that_is_not_started_again():
    async def story(world):
        world.machine("a", volumes=[remote("root", "v1")])
        await world.settle()
        world.api.patch("Machine", "a", spec={"machinePoolRef": {"name": "other"}})
        await asyncio.sleep(30)
        assert the_domain(world).isActive()
        assert world.is_orphan(the_domain(world).UUIDString())
        the_domain(world).end()
        await asyncio.sleep(600)
        assert not the_domain(world).isActive()
        assert world.api.get("Volume", "v1")["spec"]["claimRef"]["name"] == "a"

    simulate(story)


def test_a_start_that_cannot_work_is_tried_rarely_and_at_once_after_an_edit():
    async def story(world):
        world.machine("a", volumes=[empty_disk("data", 4096)], power="Off")
        await world.settle()
        the_domain(world).config.find("devices/disk/source").set("file", "/gone")
        world.api.patch("Machine", "a", spec={"power": "On"})
        await asyncio.sleep(3600)
        assert 60 < world.effects.count("start") < 90
        tries = world.effects.count("start")
        world.api.patch("Machine", "a", spec={"volumes": [empty_disk("data", 8192)]})
        await asyncio.sleep(2)
        assert world.effects.count("start") > tries

    simulate(story)


def test_a_write_that_is_denied_is_tried_rarely_and_at_once_after_an_edit():
    async def story(world):
        tries, answer = [], world.api._answer

        def deny(method, resource, *more):
            if (method, resource) == ("PATCH", "machines"):
                tries.append(method)
                raise Denied("a webhook says no")
            return answer(method, resource, *more)

        world.api._answer = deny
        world.machine("a")
        await asyncio.sleep(3600)
        assert 10 < len(tries) < 50
        world.api._answer = answer
        world.api.patch("Machine", "a", spec={"power": "On"})
        await asyncio.sleep(2)
        assert the_domain(world).isActive()

    simulate(story)


def test_machines_whose_writes_are_slow_hold_up_no_other():
    async def story(world):
        request = world.api.request

        async def slowly(method, path, *arguments, **options):
            await asyncio.sleep(9 if "/machines/slow" in path else 0)
            return await request(method, path, *arguments, **options)

        world.api.request = slowly
        for number in range(16):
            world.machine(f"slow-{number}", power="Off")
        world.machine("quick")
        await asyncio.sleep(4)
        assert world.api.get("Machine", "quick")["status"]["state"] == "Running"

    simulate(story)


@pytest.mark.parametrize("milliseconds", range(0, 400, 50))
def test_an_object_that_comes_at_any_moment_wakes_one_of_many_waiters(milliseconds):
    async def story(world):
        for number in range(40):
            world.machine(f"m{number}", ignitionRef={"name": f"s{number}"}, power="Off")
        await asyncio.sleep(milliseconds / 1000)
        for number in world.chance.sample(range(40), 40):
            world.api.create("Secret", f"s{number}", data={"ignition.yaml": "e30="})
            await asyncio.sleep(0.003)
        await world.settle()

    assert len(simulate(story, milliseconds).libvirt.domains) == 40


def test_after_a_snapshot_a_guest_loses_a_nic_keeps_its_disks_and_starts_again():
    async def story(world):
        nic = {"name": "eth0", "networkInterfaceRef": {"name": "n1"}}
        world.machine("a", volumes=[empty_disk("data", 4096)], networkInterfaces=[nic])
        await world.settle()
        with world.as_the_operator():
            the_domain(world).snapshot()
        world.api.patch("Machine", "a", spec={"networkInterfaces": [], "volumes": []})
        await asyncio.sleep(60)
        assert "machineRef" not in world.api.get("NetworkInterface", "n1")["spec"]
        the_domain(world).end()
        await asyncio.sleep(60)
        assert the_domain(world).isActive()
        assert ".snapshot" in the_domain(world).XMLDesc()

    simulate(story)


def test_an_api_server_that_denies_everything_as_it_returns_delays_nothing():
    async def story(world):
        await world.settle()
        world.api.away = True
        world.api.wake_watches()
        await asyncio.sleep(400)
        world.api.away = False
        with mock.patch.object(world.api, "request", side_effect=Denied("it is starting")):
            await asyncio.sleep(5)
        world.machine("a")
        await asyncio.sleep(10)
        assert the_domain(world).isActive()

    for seed in range(4):
        simulate(story, seed)


def test_without_a_watch_on_its_kind_nothing_is_remembered_as_missing():
    async def story(world):
        request = world.api.request

        async def without_listing_secrets(method, path, *rest, **more):
            if path.endswith("v1/secrets"):
                raise Denied("only by name")
            return await request(method, path, *rest, **more)

        world.api.request = without_listing_secrets
        for number in range(20):
            world.machine(f"m{number}", ignitionRef={"name": f"s{number}"}, power="Off")
        await asyncio.sleep(20)
        for number in range(20):
            world.api.create("Secret", f"s{number}", data={"ignition.yaml": "e30="})
        await asyncio.sleep(700)
        assert len(world.libvirt.domains) == 20

    simulate(story)


def test_an_orphan_claims_again_what_a_restore_freed_until_it_is_deleted():
    async def story(world):
        world.machine("a", volumes=[remote("root", "v1")])
        await world.settle()
        world.api.patch("Machine", "a", spec={"machinePoolRef": None})
        world.api.patch("Volume", "v1", metadata={"labels": None}, spec={"claimRef": None})
        await asyncio.sleep(30)
        assert world.api.get("Volume", "v1")["spec"]["claimRef"]["name"] == "a"
        world.api.patch("Machine", "a", spec={"machinePoolRef": {"name": "other"}})
        world.witness.stopped = lambda _: None  # the operator asks for it
        await world.daemon.service.delete_machine(the_domain(world).UUIDString())
        await asyncio.sleep(60)
        assert "claimRef" not in world.api.get("Volume", "v1")["spec"]

    simulate(story)


def test_a_machine_waits_for_what_its_orphan_on_another_pool_holds():
    async def story(world):
        world.machine("a", volumes=[remote("root", "v1")])
        claim = {"name": "a", "uid": world.api.get("Machine", "a")["metadata"]["uid"]}
        elsewhere = {"labels": {POOL_LABEL: "other"}}
        world.api.patch("Volume", "v1", metadata=elsewhere, spec={"claimRef": claim})
        await asyncio.sleep(60)
        assert "orphan on pool other" in str(world.api.get("Machine", "a")["status"])
        assert not world.libvirt.domains
        world.api.patch("Volume", "v1", metadata={"labels": None})
        await asyncio.sleep(10)
        assert the_domain(world).isActive()

    simulate(story)


def test_an_orphan_whose_machine_returns_from_a_backup_stays_off_until_that_is_edited():
    async def edit(world, **spec):
        world.api.patch("Machine", "a", spec=spec)
        await asyncio.sleep(30)

    async def story(world):
        api = world.api
        world.machine("a", volumes=[empty_disk("data")], power="Off")
        for power in ("On", "Off", "On", "Off", "On"):
            await edit(world, power=power)
        await edit(world, machinePoolRef=None)
        world.reboot()
        await asyncio.sleep(60)

        api.watches_held = True
        api.patch("Machine", "a", spec={"machinePoolRef": {"name": "pool"}, "power": "Off"})
        api.patch("Machine", "a", metadata={"generation": 2}, status={"observedGeneration": 2})
        world.crash()
        api.watches_held = False
        await asyncio.sleep(60)
        assert api.get("Machine", "a")["status"]["conditions"][0]["reason"] == "Rewound"
        assert not the_domain(world).isActive()

        world.crash()  # the record knows that the user was told
        await edit(world, power="On", volumes=[empty_disk("data"), empty_disk("more")])
        await world.settle()
        assert the_domain(world).isActive()

    simulate(story)


@pytest.mark.parametrize("touch", [Path.exists, Path.stat, os.listdir])
def test_the_simulation_notices_a_file_that_is_touched_on_the_event_loop(touch):
    async def story(world):
        async def careless():
            touch(world.folder)

        await asyncio.create_task(careless())

    assert "on the event loop" in simulate(story).bugs[0]
