"""Decides whether a VM may start."""

import math
import time

from iri.v1alpha1 import extension_pb2 as extension
from poollet.base.tasks import in_thread
from poollet.runtime.host.boot import boot_id, halt_mark
from poollet.runtime.model.ownership import Hold, StaleSpec, confirmed_in, is_orphaned
from poollet.runtime.model.record import Record
from poollet.runtime.networks.peers import KnownPeers
from poollet.runtime.options import RuntimeOptions

_WAIT_WHEN_ALONE = 30.0  # seconds


class StartGate:
    """With `needs_agent`, a VM starts after a boot only once an agent has confirmed it.

    The host may have been fenced, and the VM replaced. Only where no other host could have it,
    one with local disks starts after a while anyway.
    """

    def __init__(self, options: RuntimeOptions, peers: KnownPeers, *, needs_agent: bool) -> None:
        self.boot_id = boot_id()
        self._halt_mark = halt_mark(options.state_dir, self.boot_id)
        self._needs_agent = needs_agent
        self._peers = peers
        self._wait = options.confirmation_wait
        self._started_at = time.monotonic()

    async def is_halted(self) -> bool:
        return await in_thread(self._halt_mark.exists)

    def hold(self, record: Record, *, is_halted: bool) -> Hold | None:
        if is_orphaned(record.ownership):
            return Hold.ORPHANED
        if record.migration:
            return Hold.MOVING
        if is_halted:
            return Hold.HALTED
        if self.awaits_confirmation(record):
            return Hold.UNCONFIRMED
        return None

    def ownership_of(self, record: Record) -> extension.Ownership:
        reported = extension.Ownership()
        if isinstance(record.ownership, StaleSpec):
            reported.machine_generation = record.ownership.machine_generation
        if is_orphaned(record.ownership):
            reported.state = reported.ORPHANED
        elif record.migration:
            reported.state = reported.MOVING
        elif isinstance(record.ownership, StaleSpec):
            reported.state = reported.STALE_SPEC
        elif self.awaits_confirmation(record):
            reported.state = reported.UNCONFIRMED
        return reported

    def awaits_confirmation(self, record: Record) -> bool:
        has_remote_volume = any(device.is_remote for device in record.wanted)
        is_confirmed = confirmed_in(record.ownership) == self.boot_id
        usual_wait = math.inf if self._peers.now.hosts else _WAIT_WHEN_ALONE
        wait = usual_wait if self._wait is None else self._wait
        must_ask = has_remote_volume or time.monotonic() - self._started_at < wait
        would_write = record.power_on or record.restore is not None
        return self._needs_agent and would_write and must_ask and not is_confirmed
