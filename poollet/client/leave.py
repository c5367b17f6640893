"""Asks a Machine's fleet before a drain stops its guest."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from poollet.api.compute import Machine
from poollet.api.fleets import FLEET_KINDS, Fleet, MachineSet
from poollet.api.leaving import (
    ASKS_TO_STOP,
    has_taken_leave,
    hook_failure,
    leave_of,
    request_to_stop,
)
from poollet.api.meta import Object, timestamp
from poollet.base.errors import Fatal, Transient
from poollet.client.session import Session

_LOOK_EVERY = 0.2  # seconds
_WAY_OUT = "--ignore-fleets takes it anyway"


@dataclass
class Leaves:
    session: Session
    pool: str
    timeout: float
    _stopped: Counter[str] = field(default_factory=Counter)  # by the fleet's UID

    @contextlib.asynccontextmanager
    async def taken_by(self, machine: Machine, *, stays_off: bool) -> AsyncIterator[None]:
        """Enters once its fleet can spare it, and its hook has passed."""
        fleet = await self._fleet_of(machine)
        if not fleet or machine.spec.power == "Off":
            yield
            return
        self._require_hope(machine, fleet)
        if stays_off:
            self._stopped[fleet.uid] += 1
        request = request_to_stop(self.pool, timestamp(precision="microseconds"))
        await self._ask(machine, request)
        try:
            await self._until_answered(machine, fleet, request)
            yield
        except Fatal as failure:
            if stays_off:
                self._stopped[fleet.uid] -= 1
            if not fleet.spec.before_removal:
                raise
            raise Fatal(f"{failure}. If its hook has taken it out of service, restart it") from None
        finally:
            with contextlib.suppress(Transient):  # the controller also ends it, with the cordon
                await self._ask(machine, None)

    def _require_hope(self, machine: Machine, fleet: Fleet) -> None:
        if isinstance(fleet, MachineSet) or not machine.is_ready:
            return
        most = fleet.spec.may_be_unavailable
        if self._stopped[fleet.uid] >= most:
            raise Fatal(
                f"{fleet} lets only {most} be unavailable. Raise its maxUnavailable, or {_WAY_OUT}"
            )

    async def _until_answered(self, machine: Machine, fleet: Fleet, request: str) -> None:
        news = f"waiting until {fleet} can spare it"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.timeout):
                while True:
                    now = await self.session.kube.get(Machine, machine.key)
                    if not now or now.uid != machine.uid or now.deleting:
                        raise Fatal("it was deleted meanwhile")
                    leave = leave_of(now)
                    if leave and leave.request == request:
                        if has_taken_leave(now):
                            return
                        if failure := hook_failure(now):
                            raise Fatal(failure)
                        news = "waiting for its hook"
                    self.session.news.progress(str(machine.key), news)
                    await asyncio.sleep(_LOOK_EVERY)
        raise Fatal(f"gave up {news} after {self.timeout:g} s; {_WAY_OUT}")

    async def _ask(self, machine: Machine, request: str | None) -> None:
        await self.session.edit(machine, {"metadata": {"annotations": {ASKS_TO_STOP: request}}})

    async def _fleet_of(self, subject: Object) -> Fleet | None:
        """The outermost."""
        named = subject.controller
        for kind in FLEET_KINDS:
            if named and (named.api_version, named.kind) == (kind.API_VERSION, kind.kind_name()):
                fleet = await self.session.kube.get(kind, subject.neighbour(named.name))
                return (await self._fleet_of(fleet) or fleet) if fleet else None
        return None
