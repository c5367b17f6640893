"""A daemon stops by cancellation, so none may get lost."""

import asyncio
import contextlib
import signal
import threading

import grpc
import pytest

from iri.server import serving
from iri.v1alpha1 import machine_pb2, machine_pb2_grpc
from poollet.base.tasks import background, forever
from poollet.controlplane.child import Child
from poollet.runtime.hypervisor.connections import Connections


@pytest.mark.parametrize("turns", range(5))
async def test_a_libvirt_call_is_cancelled_however_close_its_answer_is(turns):
    threads, answer = asyncio.Queue(), threading.Event()
    loop = asyncio.get_running_loop()

    def work(_):
        loop.call_soon_threadsafe(threads.put_nowait, threading.current_thread())
        answer.wait()

    async def worker():
        await Connections("test:///default").call(work)
        await asyncio.sleep(0)

    task = asyncio.create_task(worker())
    thread = await threads.get()
    answer.set()
    thread.join()
    for _ in range(turns):
        await asyncio.sleep(0)
    was_running = task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() == was_running


@pytest.mark.parametrize("body_fails", [False, True])
async def test_a_job_ends_although_it_swallows_a_cancellation(body_fails):
    started, swallowed = asyncio.Future(), []

    async def job():
        started.set_result(asyncio.current_task())
        try:
            await forever()
        except asyncio.CancelledError as error:
            swallowed.append(error)
        await asyncio.sleep(30)

    with contextlib.suppress(KeyError):
        async with background(job()):
            task = await started
            if body_fails:
                raise KeyError
    assert swallowed
    assert task.cancelled()


async def test_a_child_that_ignores_sigterm_is_killed_when_its_owner_is_cancelled(folder):
    script = "trap '' TERM; echo deaf; exec sleep infinity"
    child, running = Child(["sh", "-c", script], folder / "log", grace=0.01), asyncio.Event()

    async def is_deaf():
        return "deaf" in child.log_file.read_text()

    async def owner():
        async with child.running(is_deaf):
            running.set()
            await forever()

    async with background(owner()):
        await running.wait()
    assert child.process.returncode == -signal.SIGKILL


async def test_no_call_outlives_the_server(folder):
    begun, ended = asyncio.Event(), asyncio.Event()

    class Stuck:
        async def version(self):
            begun.set()
            try:
                await forever()
            finally:
                await asyncio.sleep(0.05)
                ended.set()

    with grpc.insecure_channel(f"unix:{folder / 's'}") as channel:
        async with serving(Stuck(), folder / "s"):
            stub = machine_pb2_grpc.MachineRuntimeStub(channel)
            call = stub.Version.future(machine_pb2.VersionRequest())
            await begun.wait()
        assert ended.is_set()
        assert isinstance(call.exception(), grpc.RpcError)
