import asyncio

import pytest

from iri.base.controller import Controller
from iri.base.errors import Fatal, Transient
from iri.base.tasks import background


async def test_a_key_waits_once_never_runs_twice_at_a_time_and_blocks_no_other():
    started, release = asyncio.Queue(), asyncio.Event()

    async def reconcile(key):
        started.put_nowait(key)
        if key == "slow":
            await release.wait()

    controller = Controller("test", reconcile, workers=3)
    async with background(controller.run()):
        controller.enqueue("slow")
        assert await started.get() == "slow"
        for key in ("slow", "slow", "quick"):
            controller.enqueue(key)
        assert await started.get() == "quick"
        release.set()
        assert await started.get() == "slow"
        controller.enqueue("last")
        assert await started.get() == "last"


async def test_a_failure_is_retried_a_wish_to_run_again_granted_and_fatal_ends_it():
    outcomes = [Transient("away"), KeyError("a bug"), 0.001, Fatal("the end")]

    async def reconcile(key):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    controller = Controller("test", reconcile)
    controller.enqueue("key")
    with pytest.raises(Fatal, match="the end"):
        await controller.run()


async def test_groups_take_turns():
    done = []

    async def reconcile(key):
        done.append(key)
        if len(done) == 6:
            raise Fatal("enough")

    controller = Controller("test", reconcile, group_of=lambda key: key[0])
    for key in ("a1", "a2", "a3", "a4", "b1", "b2"):
        controller.enqueue(key)
    with pytest.raises(Fatal):
        await controller.run()
    assert done == ["a1", "b1", "a2", "b2", "a3", "a4"]
