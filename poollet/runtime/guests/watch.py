"""Probes guests, asks their agents for addresses, and sees if they use what they have grown by."""

import asyncio
import contextlib
import ipaddress
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from iri.service import Refused
from poollet.base.errors import Transient
from poollet.base.tasks import in_thread
from poollet.base.work_queue import WorkQueue
from poollet.runtime.domain.observed import Observed
from poollet.runtime.guests.reach import (
    NO_ADDRESS,
    NO_BRIDGE,
    Connection,
    connect_to_guest,
    may_have_address,
)
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.host.serial_log import was_written
from poollet.runtime.hypervisor import Hypervisor
from poollet.runtime.hypervisor.errors import LibvirtFailure
from poollet.runtime.model.profile import Probe
from poollet.runtime.model.record import Record
from poollet.runtime.model.validation import quoted
from poollet.runtime.options import RuntimeOptions
from poollet.runtime.state.feed import Feed
from poollet.runtime.state.inventory import Inventory
from poollet.runtime.state.store import Store

_WORKERS = 32
_MOST_ADDRESSES = 16
_OFF = "the guest is not running"
_UNPROBED = "the guest has not been probed yet"
# In seconds.
_HTTP_TIMEOUT = 5.0
_UNTIL_READY = 1.0  # between probes in a guest's first minutes, since someone waits for it
_FIRST_MINUTES = 180.0
_UNTIL_ADDRESSES = 3.0
_BETWEEN_ADDRESSES = 30.0


@dataclass
class GuestState:
    """What is known of a guest since its last start. A restart of poollet loses it."""

    seen: Observed
    since: float
    probe: Probe | None = None
    is_ready: bool | None = None  # None while we have only found it running
    why_not_ready: str = ""
    failures: int = 0
    addresses: list[str] | None = None  # None until its agent has told them
    grown_at: float = 0


class GuestWatch:
    """Each watched guest's readiness and addresses."""

    def __init__(
        self,
        options: RuntimeOptions,
        store: Store,
        hypervisor: Hypervisor,
        inventory: Inventory,
        feed: Feed,
    ) -> None:
        self._options = options
        self._store = store
        self._hypervisor = hypervisor
        self._inventory = inventory
        self._feed = feed
        self._states: dict[str, GuestState] = {}
        self.queue = WorkQueue("guest", self._look, _WORKERS, store.tenant_of)

    def saw(self, record: Record, seen: Observed) -> None:
        """Hears of each look at a domain."""
        before = self._states.get(record.id)
        now = time.monotonic()
        if not seen.active:
            self._states[record.id] = GuestState(seen, now, None, False, _OFF, addresses=[])
            return
        if not before:
            state = GuestState(seen, now, record.probe)
        elif not before.seen.active or before.probe != record.probe:
            state = GuestState(
                seen, now, record.probe, False, _UNPROBED, addresses=before.addresses
            )
        else:
            state = before
        is_new = state is not before or state.seen.agent_connected != seen.agent_connected
        state.seen = seen
        self._states[record.id] = state
        if is_new and (record.probe or seen.agent_connected or record.not_taken):
            self.queue.enqueue(record.id)

    async def expect_growth(self, machine_id: str, name: str, used: int, more: int) -> None:
        """`name` is "CPUs" or "memory", and `used` what the guest used of it before."""

        def expecting(now: Record) -> Record:
            least = now.not_taken.get(name, used) + more
            return replace(now, not_taken=now.not_taken | {name: least})

        await self._store.update(machine_id, expecting)
        if state := self._states.get(machine_id):
            state.grown_at = time.monotonic()
        self.queue.enqueue(machine_id)

    def forget(self, machine_id: str) -> None:
        self._states.pop(machine_id, None)

    def state_of(self, machine_id: str) -> GuestState | None:
        return self._states.get(machine_id)

    async def require_route(self, record: Record) -> None:
        state = self._states.get(record.id)
        if state and not state.seen.bridges:
            raise Refused(NO_BRIDGE)
        if state and not await may_have_address(record, state.seen):
            raise Refused(NO_ADDRESS)

    async def connect(self, record: Record, port: int) -> Connection:
        state = self._states.get(record.id)
        if not state or not state.seen.active:
            raise Transient(_OFF)
        return await connect_to_guest(record, state.seen, state.addresses or [], port)

    async def _look(self, machine_id: str) -> float | None:
        record = self._store.records.get(machine_id)
        state = self._states.get(machine_id)
        if not (record and state and state.seen.active):
            return None
        before = (state.is_ready, state.why_not_ready, state.addresses)
        await self._check_growth(record)
        agent_answers = await self._ask_for_addresses(record, state)
        if state.probe:
            try:
                await self._probe(record, state.probe, agent_answers=agent_answers)
            except Transient as failure:
                _note_failure(state, state.probe, str(failure))
            else:
                state.is_ready = True
                state.why_not_ready = ""
                state.failures = 0
        if before != (state.is_ready, state.why_not_ready, state.addresses):
            self._feed.machine_changed(record)
        return _time_to_next_look(state, is_growing=bool(record.not_taken))

    async def _check_growth(self, record: Record) -> None:
        if not record.not_taken:
            return
        try:
            cpus, memory = await self._hypervisor.guest(record.id).size_in_use()
        except Transient:
            return
        used = {"CPUs": cpus, "memory": memory}

        def without_the_taken(now: Record) -> Record:
            left = {name: least for name, least in now.not_taken.items() if used[name] < least}
            return replace(now, not_taken=left)

        if record.id in self._store.records and without_the_taken(record) != record:
            await self._store.update(record.id, without_the_taken)
            self._feed.machine_changed(record)

    async def _ask_for_addresses(self, record: Record, state: GuestState) -> bool:
        """Gives whether the guest's agent has answered."""
        if not state.seen.agent_connected:
            return False
        try:
            reported = await self._hypervisor.guest(record.id).addresses_by_agent()
        except (LibvirtFailure, UnicodeError):
            return False
        state.addresses = usable_addresses(reported)
        return True

    async def _probe(self, record: Record, probe: Probe, *, agent_answers: bool) -> None:
        """Raises why the guest is not ready."""
        if probe.kind == "guestAgent":
            if not agent_answers:
                raise Transient("the guest agent does not answer")
        elif probe.kind == "serial":
            files = MachineFiles(self._options.state_dir, record.id)
            log = files.serial_log(selinux=self._inventory.host().selinux)
            if not await in_thread(was_written, probe.text, files.serial_mark, log):
                raise Transient(f"the serial port has not shown {quoted(probe.text)}")
        else:
            reader, writer = await self.connect(record, probe.port)
            with contextlib.closing(writer):
                if probe.kind == "http":
                    await _require_success(reader, writer, record.guest_name, probe.text)


def usable_addresses(reported: Iterable[str]) -> list[str]:
    """A guest may say anything, so only what is an address is kept, in our own spelling."""
    addresses = []
    for text in reported:
        with contextlib.suppress(ValueError):
            address = ipaddress.ip_address(text.partition("%")[0])
            is_special = address.is_loopback or address.is_link_local or address.is_multicast
            if not (is_special or address.is_unspecified):
                addresses.append(address)
    in_order = sorted(dict.fromkeys(addresses), key=lambda address: address.version)
    return [str(address) for address in in_order[:_MOST_ADDRESSES]]


async def _require_success(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str, path: str
) -> None:
    """Only the status is read, and no redirect is followed."""
    writer.write(f"GET {path} HTTP/1.0\r\nHost: {host}\r\nUser-Agent: poollet\r\n\r\n".encode())
    try:
        async with asyncio.timeout(_HTTP_TIMEOUT):
            start = await reader.readexactly(len("HTTP/1.1 200"))
    except (OSError, EOFError):
        raise Transient(f"the guest does not answer GET {path}") from None
    status = re.fullmatch(rb"HTTP/1\.[01] (\d{3})", start)
    if not status:
        raise Transient(f"the guest's answer to GET {path} is not HTTP")
    if not 200 <= int(status[1]) < 400:
        raise Transient(f"the guest answers GET {path} with HTTP {int(status[1])}")


def _note_failure(state: GuestState, probe: Probe, why: str) -> None:
    state.failures += 1
    if state.is_ready is False or state.failures >= probe.failure_threshold:
        state.is_ready = False
        state.why_not_ready = why


def _time_to_next_look(state: GuestState, *, is_growing: bool) -> float | None:
    if is_growing and time.monotonic() - state.grown_at < _BETWEEN_ADDRESSES:
        return _UNTIL_READY
    if state.probe:
        is_young = time.monotonic() - state.since < _FIRST_MINUTES
        is_awaited = is_young and state.is_ready is False
        return _UNTIL_READY if is_awaited else state.probe.period_seconds
    if not state.seen.agent_connected:
        return _BETWEEN_ADDRESSES if is_growing else None
    return _BETWEEN_ADDRESSES if state.addresses else _UNTIL_ADDRESSES
