"""libvirt's phases of a migration, and the network between two hosts, in memory."""

import asyncio
import contextlib
import contextvars
import itertools
import shutil
from xml.etree import ElementTree

import libvirt

from poollet.runtime.hypervisor import LibvirtFailure
from poollet.runtime.migrations.link import Link, LinkLost
from tests.simulation.processes import current

_SILENCE = 15
_numbers = itertools.count()


class Keys:
    def __init__(self, name):
        self.certificate = f"{name} {next(_numbers)}"


class Wire:
    """One end of a connection, as its writer."""

    def __init__(self, network):
        self._network = network
        self.host = current.get().host
        self.reader = asyncio.StreamReader()
        self.is_broken = self._is_closed = False

    def write(self, data):
        self._network.world.effect("send")
        if not (self.is_broken or self.far._is_closed):
            self.far.reader.feed_data(data)

    async def drain(self):
        await asyncio.sleep(0.001)

    def close(self):
        if not self._is_closed and not self.is_broken:
            self.far.reader.feed_eof()
        self._is_closed = True

    def fall_silent(self):
        for end in (self, self.far):
            end.is_broken = True
            asyncio.get_running_loop().call_later(
                _SILENCE, end.reader.set_exception, TimeoutError()
            )


class Network:
    def __init__(self, world):
        self.world = world
        self.is_cut = False
        self.wires = []
        self._expected = {}  # by the source's certificate

    def cut(self):
        self.is_cut = True
        self.drop_connections()

    def drop_connections(self):
        while self.wires:
            self.wires.pop().fall_silent()

    def process_ended(self, host):
        self._expected = {key: each for key, each in self._expected.items() if each[0] is not host}
        for wire in self.wires:
            for end in (wire, wire.far):
                if end.host is host:
                    end.close()

    async def dial(self, keys, _target, _certificate):
        await asyncio.sleep(0.002)
        if self.is_cut or keys.certificate not in self._expected:
            raise LinkLost("the target can't be reached")
        _, handler, context = self._expected[keys.certificate]
        near, far = Wire(self), context.run(Wire, self)
        near.far, far.far = far, near
        self.wires.append(near)
        context.run(asyncio.create_task, handler(Link(far.reader, far)))
        return Link(near.reader, near)

    # What the listener does.

    async def expect(self, certificate, handler):
        self._expected[certificate] = current.get().host, handler, contextvars.copy_context()
        return "the target's certificate", 20253

    def forget(self, handler):
        self._expected = {key: each for key, each in self._expected.items() if each[1] != handler}

    def seams(self):
        package = "poollet.runtime.migrations"
        return {
            f"{package}.transport.Keys": Keys,
            f"{package}.transport.dial": self.dial,
            f"{package}.transport.Listener": lambda _: self,
            f"{package}.relay.taking_from_qemu": lambda *_: contextlib.nullcontext(),
            f"{package}.admission.is_installed": lambda _: True,
            f"{package}.sender.Phases": Phases,
            f"{package}.receiver.Phases": Phases,
        }


class Phases:
    """It is also the domain's job. As in libvirt, a phase goes on when its caller has died."""

    def __init__(self, _uri, machine_id, _sockets, disks):
        self._host = current.get().host
        self._world = self._host.world
        self._id, self._disks = machine_id, disks
        self._domain = None
        self._is_incoming = self._is_performing = self._is_closed = self.is_aborted = False

    async def begin(self):
        self._domain = await self._call("begin")
        if not self._domain.isActive() or self._domain.job:
            raise LibvirtFailure("it is not running, or has a job")
        self._domain.job = self
        return self._domain.XMLDesc(), b"cookie"

    async def prepare(self, xml, _cookie):
        self._domain = await self._call("prepare")
        live = ElementTree.fromstring(xml)
        for secret in live.iter("secret"):
            if secret.get("uuid") not in self._host.libvirt.secrets:
                raise LibvirtFailure("no such secret")
        self._is_incoming = True
        self._domain.live, self._domain.job, self._domain.memory = live, self, None
        self._domain.paused_for = libvirt.VIR_DOMAIN_PAUSED_MIGRATION
        self._host.libvirt.announce(self._domain)
        return b"cookie"

    async def perform(self, _cookie):
        await self._call("perform")
        self._require_job()
        self._is_performing = True
        others = [each for each in self._world.hosts if each is not self._host]
        other = max(others, key=lambda each: _is_arriving(each.libvirt.domains.get(self._id)))
        lives = [host.process.life for host in self._world.hosts]
        copied = asyncio.Future()

        def end():
            self._is_performing = False
            target = other.libvirt.domains.get(self._id)
            # What the relays had carried when one died may have been all.
            have_relays = lives == [host.process.life for host in self._world.hosts]
            is_carried = (have_relays or self._world.chance.random() < 0.3) and not self.is_aborted
            has_ends = self._domain.job is self and target is not None and target.job is not None
            is_done = is_carried and has_ends and not self._world.network.is_cut
            if is_done:
                self._copy_to(target)
            if self._domain.job is self and (self._is_closed or not is_done):
                self._domain.job = None
            if not copied.done():
                copied.set_result(is_done)

        asyncio.get_running_loop().call_later(self._world.chance.choice((0.01, 1)), end)
        if not await copied:
            raise LibvirtFailure("the migration has failed")
        return b"cookie"

    async def finish(self, _cookie):
        await self._call("finish")
        self._require_job()
        assert self._domain.memory, "it was told to finish before it had all"
        self._domain.job, self._domain.paused_for = None, libvirt.VIR_DOMAIN_PAUSED_USER
        self._host.libvirt.announce(self._domain)

    async def confirm(self):
        await self._call("confirm")
        self._require_job()
        self._domain.end()

    def close(self):
        self._is_closed = True
        if self._domain and self._domain.job is self and not self._is_performing:
            self.lose_libvirtd()

    def lose_libvirtd(self):
        self._domain.job = None
        if self._is_incoming:
            self._domain.end()

    def _copy_to(self, target):
        source = self._domain
        with self._world.as_the_operator(), self._world.allowed_to_block():
            self._world.witness.ran(source)
            for disk in self._disks:
                shutil.copyfile(source._file(disk), target._file(disk))
        target.memory = source.memory
        source.paused_for = libvirt.VIR_DOMAIN_PAUSED_MIGRATION
        self._host.libvirt.announce(source)

    async def _call(self, phase):
        await asyncio.sleep(0.005)
        self._world.effect(phase)
        if self._host.libvirt.away:
            raise LibvirtFailure("libvirtd is away")
        return self._host.libvirt.domains[self._id]

    def _require_job(self):
        if self._domain.job is not self:
            raise LibvirtFailure("it has no migration")


def _is_arriving(domain):
    return bool(domain and domain.isActive() and domain.paused_for)
