"""Hosts with their API and libvirt. It hooks in at the seams: poollet has no test switches."""

import asyncio
import contextlib
import copy
import functools
import gc
import json
import os
import random
import selectors
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import structlog

from iri.service import RuntimeFailure
from poollet import AgentOptions, MachineReconciler
from poollet.kube.client import Kube
from poollet.runtime.daemon import RuntimeDaemon
from poollet.runtime.model.hardware import Firmware
from poollet.runtime.model.ownership import is_orphaned
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.state.store import Store
from tests.lab.invariants import Witness, assert_converged
from tests.simulation.fake_api import FakeApi
from tests.simulation.fake_libvirt import Domain, FakeLibvirt
from tests.simulation.processes import Crash, Process, current, note_owner

VOLUMES, NICS = ("v1", "v2"), ("n1", "n2")
KEYS = {"userID": "Z3Vlc3Q=", "userKey": "YzJWamNtVjA="}
_FILE_CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.link", "os.truncate")
_FILE_USES = (*_FILE_CHANGES, "open", "os.scandir", "os.listdir")
_current = []


class _Clock(selectors.DefaultSelector):
    """Where the loop would wait, time jumps."""

    now = 1.0

    def select(self, timeout=None):
        self.now += timeout or 1e-10  # or a timer that asyncio takes as due could repeat for ever
        return []


def simulate(story, seed=0, kind=None):
    """Runs `story(world)`, and gives the world."""
    clock = _Clock()
    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.now
    loop.set_exception_handler(lambda *_: None)
    loop.set_task_factory(note_owner)
    _hear_file_changes()
    random.seed(seed)

    async def main():
        world = (kind or World)(Path(folder), random.Random(seed))
        with world.at_the_seams(loop):
            supervisors = [asyncio.create_task(each.keep_running()) for each in world.processes]
            try:
                await story(world)
            finally:
                for each in supervisors:
                    each.cancel()
                for each in world.processes:
                    await each.end()
        return world

    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, contextlib.closing(loop):
        gc.disable()  # or it runs a dead process's `finally` blocks, at a time that no seed fixes
        try:
            return loop.run_until_complete(main())
        finally:  # the collector would run their `finally` blocks in the midst of a later story
            for task in asyncio.all_tasks(loop):
                with contextlib.suppress(Exception):
                    task.get_coro().close()
            gc.enable()


@functools.cache
def _hear_file_changes():
    def hear(event, arguments):
        if event in _FILE_USES and _current and str(_current[0].folder) in str(arguments[0]):
            _current[0].check_may_block(event, arguments[0])
            if event in _FILE_CHANGES:
                _current[0].effect(event)

    sys.addaudithook(hear)


class Host:
    def __init__(self, world, pool, folder):
        self.world, self.pool, self.folder = world, pool, folder
        self.boots, self.daemon = 0, None
        self.libvirt = FakeLibvirt(world.effect, world.later, world.witness)
        self.process = Process(self._poollet, world.bugs, self.ended)
        self.process.host = self

    @property
    def api(self):
        return self.world.api

    def reboot(self):
        self.process.dead.set()
        self.boots += 1
        self.libvirt.secrets.clear()
        for domain in self.libvirt.domains.values():
            domain.lose_qemu()

    def orphans(self):
        records = self.daemon.service.store.records
        return [key for key, record in records.items() if is_orphaned(record.ownership)]

    def ended(self):
        self.libvirt.connections.clear()

    async def run_agent(self, kube, runtime):
        await MachineReconciler(kube, runtime, AgentOptions(pool_name=self.pool)).run()

    async def _poollet(self):
        with self.world.allowed_to_block():  # nothing is served yet
            options = RuntimeOptions(state_dir=self.folder, cpu_overcommit=1, host_firewall=False)
            self.daemon = RuntimeDaemon(options, confirming=True)
        async with self.daemon.running(None):
            await self.run_agent(Kube(self.api), _Wire(self))


class World:
    """With one host."""

    WITNESS = Witness

    def __init__(self, folder, chance):
        self.folder, self.chance = folder, chance
        self.effects, self.crash_at, self.bugs = [], None, []
        self.runtime_replies_to_lose = 0
        self._story = asyncio.current_task()
        self._may_block = False
        self.api = FakeApi(self.effect)
        self.witness = self.WITNESS(self.api)
        self.hosts = self.make_hosts()
        self.processes = [host.process for host in self.hosts]
        self.libvirt = self.hosts[0].libvirt
        self.api.on_change = lambda resource, *change: (
            resource == "machines" and self.witness.machine_changed(*change)
        )
        self.api.create("MachineClass", "tiny", capabilities={"cpu": 1, "memory": 1 << 27})
        self.api.create("MachineClass", "double", capabilities={"cpu": 2, "memory": 1 << 28})
        self.restarts = 0
        self.api.create("Network", "net")
        self.api.create("Secret", "ceph", data=KEYS)
        for name in NICS:
            self.api.create("NetworkInterface", name, spec={"networkRef": {"name": "net"}})
        for name in VOLUMES:
            attributes = {"monitors": "mon", "image": f"pool/{name}"}
            access = {"driver": "ceph", "handle": name, "volumeAttributes": attributes}
            access["secretRef"] = {"name": "ceph"}
            self.api.create(
                "Volume", name, spec={}, status={"state": "Available", "access": access}
            )

    def make_hosts(self):
        return [Host(self, "pool", self.folder)]

    @property
    def daemon(self):
        return self.hosts[0].daemon

    def effect(self, name):
        """Comes before each lasting change. So a crash after one is a crash before the next."""
        if len(self.effects) == self.crash_at:
            self.crash()
        if current.get() and current.get().dead.is_set():
            raise Crash
        self.effects.append(name)

    def check_may_block(self, event, path):
        """poollet may touch files only from a thread."""
        if not self._may_block and asyncio.current_task() is not self._story:
            self.bugs.append(f"{event} of {path} on the event loop")

    @contextlib.contextmanager
    def allowed_to_block(self):
        before, self._may_block = self._may_block, True
        try:
            yield
        finally:
            self._may_block = before

    @contextlib.contextmanager
    def as_the_operator(self):
        """Changes to files that are not poollet's effects."""
        _current.clear()
        yield
        _current.append(self)

    def crash(self):
        """Of the process that is acting, else of the first host's."""
        self.crash_at = None
        (current.get() or self.processes[0]).dead.set()

    def reboot(self):
        self.crash_at = None
        self.hosts[0].reboot()

    def machine(self, name, **spec):
        spec |= {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": "pool"}}
        self.api.create("Machine", name, spec=spec, status={"state": "Pending"})

    def undelete(self, name):
        """As the command does. Gives whether the trash had it."""
        entries = self.daemon.service.trash.entries if self.daemon else ()
        for entry in (each for each in reversed(entries) if name in each.labels.values()):
            if any(self.folder.glob(f"machines/.trash/{entry.folder}/volumes/*/*.snapshot*")):
                continue  # it waits for the operator who made that with virsh
            states = (before for _, before, _ in reversed(self.api.history) if before)
            spec = copy.deepcopy(
                next(s["spec"] for s in states if s["metadata"]["uid"] == entry.id)
            )
            for volume in spec["volumes"]:
                volume.get("emptyDisk", {})["sizeLimit"] = 8192  # none is larger
            metadata = {"annotations": {"poollet.dev/undeletes": entry.id}}
            self.api.create("Machine", name, metadata, spec=spec, status={"state": "Pending"})
            return True
        return False

    def ask_for_restart(self, name):
        self.restarts += 1
        request = f"2030-01-01T00:00:00.{self.restarts:06}Z"
        self.api.patch("Machine", name, metadata={"annotations": {"poollet.dev/restart": request}})

    async def settle(self):
        """Ends all faults, lets time pass, and checks the invariants."""
        api = self.api
        api.away = api.watches_held = False
        for host in self.hosts:
            host.libvirt.away = host.libvirt.dies_in_next_plug = False
        api.replies_to_lose = api.lists_behind_by = self.runtime_replies_to_lose = 0
        api.wake_watches()
        # Short of the resync, which would hide a missed wake-up.
        await asyncio.sleep(120)
        assert self.witness.broken + self.bugs == []
        for host in self.hosts:
            pool = host.pool if len(self.hosts) > 1 else None
            orphans = [key for key in host.orphans() if key in host.libvirt.domains]
            assert_converged(api, host.libvirt.open(), host.folder, orphans, pool)
        self.witness.all_is_settled()

    def is_orphan(self, machine_id):
        return machine_id in self.hosts[0].orphans()

    def later(self, work):
        asyncio.get_running_loop().call_later(self.chance.choice((0.01, 0.3, 3)), work)

    def ceph_answers(self, command):
        if command[0] == "status":
            return json.dumps({"watchers": [{"address": command[-1]}]})  # named after its image
        if command[:2] == ("snap", "list"):
            return "[]"
        if command[:2] == ("osd", "blocklist"):
            self.effect("blocklist")
            self.witness.blocklisted(command[-2])
        return "{}"

    def more_seams(self):
        return {}

    @contextlib.contextmanager
    def at_the_seams(self, loop):
        def thread(target, daemon):
            process = current.get() or self.processes[0]
            life, delay = process.life, self.chance.uniform(0, 0.01)

            def run():
                if life == process.life:
                    with self.allowed_to_block():
                        target()

            return types.SimpleNamespace(start=lambda: loop.call_later(delay, run))

        def commit(store, *arguments, write=Store._write):
            self.effect("commit")
            write(store, *arguments)

        async def qemu_img(command, *arguments, **_):
            if command == "resize":
                with self.allowed_to_block():
                    os.truncate(
                        json.loads(arguments[-2][5:])["file"]["filename"], int(arguments[-1])
                    )
            return b'{"virtual-size": 0}'

        def log(_, method, entry):
            if entry.get("exc_info") or method == "exception":
                self.bugs.append(repr(sys.exception() or entry["exc_info"]))
            raise structlog.DropEvent

        def stat(path, *, real=os.stat, **options):
            """No audit event tells of it."""
            if str(self.folder) in str(path):
                self.check_may_block("os.stat", path)
            return real(path, **options)

        def acting_host():
            return (current.get() or self.processes[0]).host

        async def ceph_program(*command, **_):
            return self.ceph_answers(command[command.index("--keyfile") + 2 :])

        seams = {
            "os.stat": stat,
            "time.monotonic": loop.time,
            "libvirt.open": lambda _uri: acting_host().libvirt.open(),
            "libvirt_qemu.qemuMonitorCommand": Domain.monitor,
            "poollet.base.tasks.threading": types.SimpleNamespace(Thread=thread),
            "poollet.runtime.state.store.Store._write": commit,
            "poollet.runtime.daemon.serving": lambda *_: contextlib.nullcontext(),
            "poollet.runtime.daemon.Consoles.serving": lambda _: contextlib.nullcontext(),
            "poollet.runtime.reconcile.gate.boot_id": lambda: f"boot-{acting_host().boots}",
            "poollet.runtime.host.survey.descriptors": lambda: ["ovmf.json"],
            "poollet.runtime.reconcile.domain_steps.find_firmware": lambda *_: Firmware(
                "/usr/share/code.fd", "/usr/share/variables.fd"
            ),
            "poollet.runtime.trash.trash.RESERVE": 0,
            "poollet.runtime.trash.trash._FREE_FOR_GUESTS": 0,
            "poollet.ceph.image.qemu_img": qemu_img,
            "poollet.runtime.devices.volumes.local.qemu_img": qemu_img,
            "poollet.ceph.client.output_of": ceph_program,
            "shutil.which": lambda program: program,
            "poollet.runtime.devices.volumes.ceph_clients.CephClients.note_soon": lambda *_: None,
            **self.more_seams(),
        }
        with contextlib.ExitStack() as stack:
            for name, stand_in in seams.items():
                stack.enter_context(mock.patch(name, stand_in))
            structlog.configure(processors=[log])
            stack.callback(structlog.reset_defaults)
            _current.append(self)
            stack.callback(_current.clear)
            yield


class _Wire:
    """The runtime's socket, which takes a moment, and may lose a reply."""

    def __init__(self, host):
        self._host = host

    def __getattr__(self, name):
        world, method = self._host.world, getattr(self._host.daemon.service, name)

        async def call(*args, **kwargs):
            await asyncio.sleep(0.001)
            reply = await method(*args, **kwargs)
            await asyncio.sleep(0.001)
            if world.runtime_replies_to_lose and name.startswith(
                ("create", "attach", "de", "update", "offer", "expect", "send", "conclude")
            ):
                world.runtime_replies_to_lose -= 1
                raise RuntimeFailure("the reply was lost")
            return reply

        return method if name == "watch" else call
