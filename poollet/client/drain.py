"""Empties a pool. Each Machine is checked first, so that what can't move is known at the start."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field

from poollet.api.compute import Machine
from poollet.api.meta import Key
from poollet.api.migrations import TARGET_FIELD, MachineMigration
from poollet.base.errors import Fatal, Transient
from poollet.base.tasks import several_at_once
from poollet.client import pools, power
from poollet.client.leave import Leaves
from poollet.client.migrate import NotMoved, Wish, is_held_up, migrate, news_of, share_done
from poollet.client.session import Session
from poollet.kube.client import Scope

_AT_ONCE = 8  # each host has its own limit too
_BAR = 20  # characters
_LOOK_EVERY = 0.5  # seconds


@dataclass
class Drain:
    session: Session
    pool: str
    may_go_cold: bool
    may_stop: bool
    timeout: float
    asks_fleets: bool = True
    moved: int = 0
    stopped: list[Key] = field(default_factory=list)
    left: list[Key] = field(default_factory=list)
    _shares: dict[Key, float] = field(default_factory=dict)  # how far each is that is to move

    def __post_init__(self) -> None:
        self._leaves = Leaves(self.session, self.pool, self.timeout)

    async def run(self) -> None:
        await pools.cordon(self.session, self.pool)
        seen: set[str] = set()
        # More may come that were on their way before the cordon.
        while new := await self._next_machines(besides=seen):
            seen |= {each.uid for each in new}
            await self._move_all(new)
        staying = await pools.machines_in(self.session, self.pool)
        if self.may_stop:
            await several_at_once(map(self._stop, staying), _AT_ONCE)
        self.left = [each.key for each in staying if each.key not in self.stopped]

    async def _next_machines(self, besides: set[str]) -> list[Machine]:
        """It gives none only once nothing is on its way here, and nothing is being deleted."""
        deadline = time.monotonic() + self.timeout
        while True:
            # These first, since one that ends meanwhile brings its Machine.
            coming = await self._coming()
            machines = await pools.machines_in(self.session, self.pool)
            new = [each for each in machines if not each.deleting and each.uid not in besides]
            awaited = [f"{each.key} to be deleted" for each in machines if each.deleting]
            awaited += [f"{each.machine_key}, which is on its way here" for each in coming]
            if new or not awaited:
                return new
            if time.monotonic() > deadline:
                raise Fatal(f"pool {self.pool} is cordoned, but still waits for {awaited[0]}")
            self.session.news.progress(self.pool, f"waiting for {awaited[0]}")
            await asyncio.sleep(_LOOK_EVERY)

    async def _coming(self) -> list[MachineMigration]:
        scope = Scope(fields=f"{TARGET_FIELD}={self.pool}")
        migrations, _ = await self.session.kube.list(MachineMigration, scope)
        return [each for each in migrations if each.is_under_way]

    async def _move_all(self, machines: list[Machine]) -> None:
        self.session.news.progress(self.pool, f"checking {len(machines)} Machines")
        plans = await several_at_once(map(self._plan, machines), _AT_ONCE)
        movable = [(machine, wish) for machine, wish in plans if wish]
        self._shares |= {machine.key: 0 for machine, _ in movable}
        await several_at_once((self._move(*plan) for plan in movable), _AT_ONCE)

    async def _plan(self, machine: Machine) -> tuple[Machine, Wish | None]:
        why_not_live = await self._objection(machine, cold=False)
        if not why_not_live:
            return machine, Wish(from_pool=self.pool)
        can_go_cold = machine.spec.power == "On" and not await self._objection(machine, cold=True)
        if can_go_cold and self.may_go_cold:
            self.session.news.say(f"{machine.key} will be restarted to move: {why_not_live}")
            return machine, Wish(from_pool=self.pool, cold=True)
        await self._tell_that_it_stays(machine, why_not_live, can_go_cold=can_go_cold)
        return machine, None

    async def _objection(self, machine: Machine, *, cold: bool) -> str:
        wish = Wish(from_pool=self.pool, cold=cold, dry_run=True)
        try:
            await migrate(self.session, machine, wish, _give_up_if_held_up)
        except NotMoved as refusal:
            return str(refusal)
        return ""

    async def _move(self, machine: Machine, wish: Wish) -> None:
        def hear(migration: MachineMigration) -> None:
            self._shares[machine.key] = min(share_done(migration), 0.99)
            self._show_progress()
            _give_up_if_held_up(migration)

        try:
            async with self._leave_of(machine, stops=wish.cold, stays_off=False):
                target = await migrate(self.session, machine, wish, hear)
        except (Fatal, Transient) as error:
            can_go_cold = isinstance(error, NotMoved) and not wish.cold
            if can_go_cold and self.may_go_cold and await self._is_here(machine):
                self.session.news.say(f"{machine.key} will be restarted to move: {error}")
                await self._move(machine, wish._replace(cold=True))
                return
            self._shares.pop(machine.key)
            await self._tell_that_it_stays(machine, str(error), can_go_cold=can_go_cold)
            return
        self.moved += 1
        self._shares[machine.key] = 1
        self.session.news.say(f"{machine.key} has moved to pool {target}")
        self._show_progress()

    async def _stop(self, machine: Machine) -> None:
        try:
            async with self._leave_of(machine, stops=True, stays_off=True):
                await power.stop(self.session, machine, self.timeout)
        except (Fatal, Transient) as error:
            self.session.news.say(f"{machine.key} did not stop: {error}")
        else:
            self.stopped.append(machine.key)

    def _leave_of(
        self, machine: Machine, *, stops: bool, stays_off: bool
    ) -> contextlib.AbstractAsyncContextManager[None]:
        if stops and self.asks_fleets:
            return self._leaves.taken_by(machine, stays_off=stays_off)
        return contextlib.nullcontext()

    async def _is_here(self, machine: Machine) -> bool:
        """Someone else may have moved or deleted it meanwhile."""
        now = await self.session.kube.get(Machine, machine.key)
        return now is not None and now.pool == self.pool and not now.deleting

    async def _tell_that_it_stays(self, machine: Machine, why: str, *, can_go_cold: bool) -> None:
        if not await self._is_here(machine):
            return
        if self.may_stop:
            choice = "It will be stopped, and stays here"
        elif can_go_cold:
            choice = "--cold restarts it on another host, and --stop powers it off here"
        else:
            choice = "--stop leaves it here, powered off"
        self.session.news.say(f"{machine.key} can't move: {why}. {choice}.")

    def _show_progress(self) -> None:
        filled = int(sum(self._shares.values()) / len(self._shares) * _BAR)
        bar = "#" * filled + "-" * (_BAR - filled)
        self.session.news.progress(self.pool, f"[{bar}] {self.moved} of {len(self._shares)} moved")


def _give_up_if_held_up(migration: MachineMigration) -> None:
    if is_held_up(migration):
        raise Fatal(news_of(migration))
