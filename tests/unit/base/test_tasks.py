import asyncio

import pytest

from poollet.base.tasks import to_its_end


async def test_a_cancellation_waits_for_a_job_that_must_end_first():
    begun, may_end = asyncio.Event(), asyncio.Event()

    async def job():
        begun.set()
        await may_end.wait()

    task = asyncio.create_task(to_its_end(job()))
    await begun.wait()
    for _ in range(5):
        task.cancel()
        await asyncio.sleep(0)
    assert not task.done()
    may_end.set()
    with pytest.raises(asyncio.CancelledError):
        await task
