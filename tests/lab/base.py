"""Waiting, naming, processes, and the one event loop behind the tests' plain calls."""

import asyncio
import contextlib
import ctypes
import functools
import inspect
import itertools
import os
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[2]  # of the checkout

_CLONE_NEWNET = 0x40000000
_numbers = itertools.count(1)
_ports = itertools.count(21000)


def unique(prefix):
    return f"{prefix}-{next(_numbers)}"


def eventually(check, timeout=120, every=None):
    """Gives the first result that is true. A failed assertion or lookup means not yet."""
    began = time.monotonic()
    while True:
        waited = time.monotonic() - began
        try:
            if result := check():
                return result
        except (AssertionError, LookupError):
            if waited > timeout:
                raise
        else:
            if waited > timeout:
                source = inspect.getsource(check).strip()
                raise AssertionError(f"still {result!r} after {timeout} s: {source}")
        # Asking costs the CPU that the awaited work needs.
        time.sleep(min(0.03 + waited / 20, 0.2) if every is None else every)


def side_by_side(work, items, threads=8):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def sh(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{command} failed: {done.stderr}{done.stdout}")
    return done.stdout


@contextlib.contextmanager
def process(*command, log, **options):
    with open(log, "ab") as output:
        started = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            **options,
        )
    try:
        yield started
    finally:
        started.kill()
        started.wait()


def free_ports(count):
    """Below those that the kernel hands out, or one could be taken before it is used."""
    return list(itertools.islice((port for port in _ports if not listens(port)), count))


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def scratch_folder():
    """Short, for sockets, and open to QEMU's user."""
    with tempfile.TemporaryDirectory(prefix="plt", dir="/tmp") as name:
        os.chmod(name, 0o711)
        yield Path(name)


@functools.cache
def leave_the_network():
    """From here on, this thread and all that it starts have only a loopback of their own."""
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "can't make a network namespace; the tests need root")
    sh("ip", "link", "set", "lo", "up")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]


@contextlib.contextmanager
def neighbour_host(link, our_address, its_address):
    """Another network namespace at the end of a cable. Gives the prefix to run commands in it."""
    with process("unshare", "--net", "sleep", "infinity", log=os.devnull) as holder:
        ours = os.readlink("/proc/thread-self/ns/net")
        eventually(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != ours)
        there = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        sh("ip", "link", "add", link, "up", "type", "veth", "peer", "eth0", "netns", holder.pid)
        try:
            if our_address:
                sh("ip", "addr", "add", our_address, "dev", link)
            sh(*there, "ip", "addr", "add", its_address, "dev", "eth0")
            sh(*there, "ip", "link", "set", "eth0", "up")
            sh(*there, "ip", "link", "set", "lo", "up")
            yield there
        finally:
            sh("ip", "link", "del", link)


@functools.cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def call(awaitable):
    async def awaited():
        return await awaitable

    return asyncio.run_coroutine_threadsafe(awaited(), _loop()).result()


@contextlib.contextmanager
def entered(make_context):
    """An async context manager, made and held by one task of the loop."""

    async def start():
        value, leave = asyncio.Future(), asyncio.Event()

        async def hold():
            async with make_context() as held:
                value.set_result(held)
                await leave.wait()

        task = asyncio.create_task(hold())
        await asyncio.wait([task, value], return_when=asyncio.FIRST_COMPLETED)
        return (value if value.done() else task).result(), leave, task

    async def stop():
        leave.set()
        await task

    held, leave, task = call(start())
    try:
        yield held
    finally:
        call(stop())


class Blocking:
    """An async object, whose methods now wait."""

    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        return lambda *args, **kwargs: call(getattr(self.target, name)(*args, **kwargs))
