import asyncio

import pytest

from poollet.base.errors import Fatal, Transient
from poollet.base.tasks import background
from poollet.base.work_queue import WorkQueue


async def test_a_key_waits_once_never_runs_twice_at_a_time_and_blocks_no_other():
    started, release = asyncio.Queue(), asyncio.Event()

    async def reconcile(key):
        started.put_nowait(key)
        if key == "slow":
            await release.wait()

    queue = WorkQueue("test", reconcile, workers=3)
    async with background(queue.run()):
        queue.enqueue("slow")
        assert await started.get() == "slow"
        for key in ("slow", "slow", "quick"):
            queue.enqueue(key)
        assert await started.get() == "quick"
        release.set()
        assert await started.get() == "slow"
        queue.enqueue("last")
        assert await started.get() == "last"


async def test_a_failure_is_retried_a_wish_to_run_again_granted_and_fatal_ends_it():
    outcomes = [Transient("away"), KeyError("a bug"), 0.001, Fatal("the end")]

    async def reconcile(key):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    queue = WorkQueue("test", reconcile)
    queue.enqueue("key")
    with pytest.raises(Fatal, match="the end"):
        await queue.run()


async def test_groups_take_turns():
    done = []

    async def reconcile(key):
        done.append(key)
        if len(done) == 6:
            raise Fatal("enough")

    queue = WorkQueue("test", reconcile, group_of=lambda key: key[0])
    for key in ("a1", "a2", "a3", "a4", "b1", "b2"):
        queue.enqueue(key)
    with pytest.raises(Fatal):
        await queue.run()
    assert done == ["a1", "b1", "a2", "b2", "a3", "a4"]
