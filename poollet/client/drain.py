"""Empties a pool. Each Machine is checked first, so that what can't move is known at the start."""

from dataclasses import dataclass, field

from poollet.api.compute import Machine
from poollet.api.meta import Key
from poollet.api.migrations import MachineMigration
from poollet.base.errors import Fatal, Transient
from poollet.base.tasks import several_at_once
from poollet.client import pools, power
from poollet.client.migrate import NotMoved, Wish, is_held_up, migrate, news_of, share_done
from poollet.client.session import Session

_AT_ONCE = 8  # each host has its own limit too
_BAR = 20  # characters


@dataclass
class Drain:
    session: Session
    pool: str
    may_go_cold: bool
    may_stop: bool
    stop_timeout: float
    moved: int = 0
    stopped: list[Key] = field(default_factory=list)
    left: dict[Key, str] = field(default_factory=dict)  # each with its cause
    _shares: dict[Key, float] = field(default_factory=dict)  # how far each is that is to move

    async def run(self) -> None:
        await pools.cordon(self.session, self.pool)
        seen: set[str] = set()
        # The scheduler may have bound some before it saw the cordon.
        while new := [each for each in await self._machines() if each.uid not in seen]:
            seen |= {each.uid for each in new}
            self.session.news.progress(self.pool, f"checking {len(new)} Machines")
            plans = await several_at_once(map(self._plan, new), _AT_ONCE)
            movable = [(machine, wish) for machine, wish in plans if wish]
            self._shares |= {machine.key: 0 for machine, _ in movable}
            await several_at_once((self._move(*plan) for plan in movable), _AT_ONCE)
        if self.may_stop:
            staying = [each for each in await self._machines() if each.key in self.left]
            await several_at_once(map(self._stop, staying), _AT_ONCE)

    async def _machines(self) -> list[Machine]:
        return [
            each for each in await pools.machines_in(self.session, self.pool) if not each.deleting
        ]

    async def _plan(self, machine: Machine) -> tuple[Machine, Wish | None]:
        why_not_live = await self._objection(machine, cold=False)
        if not why_not_live:
            return machine, Wish()
        can_go_cold = machine.spec.power == "On" and not await self._objection(machine, cold=True)
        if can_go_cold and self.may_go_cold:
            self.session.news.say(f"{machine.key} will be restarted to move: {why_not_live}")
            return machine, Wish(cold=True)
        self._note_left(machine, why_not_live, can_go_cold=can_go_cold)
        return machine, None

    async def _objection(self, machine: Machine, *, cold: bool) -> str:
        try:
            await migrate(self.session, machine, Wish(cold=cold, dry_run=True), lambda _: None)
        except NotMoved as refusal:
            return str(refusal)
        return ""

    async def _move(self, machine: Machine, wish: Wish) -> None:
        def hear(migration: MachineMigration) -> None:
            self._shares[machine.key] = min(share_done(migration), 0.99)
            self._show_progress()
            if is_held_up(migration):
                raise Fatal(news_of(migration))

        try:
            target = await migrate(self.session, machine, wish, hear)
        except (Fatal, Transient) as error:
            del self._shares[machine.key]
            self._note_left(machine, str(error), can_go_cold=False)
            return
        self.moved += 1
        self._shares[machine.key] = 1
        self.session.news.say(f"{machine.key} has moved to pool {target}")
        self._show_progress()

    async def _stop(self, machine: Machine) -> None:
        try:
            await power.stop(self.session, machine, self.stop_timeout)
        except (Fatal, Transient) as error:
            self.session.news.say(f"{machine.key} did not stop: {error}")
            return
        del self.left[machine.key]
        self.stopped.append(machine.key)

    def _note_left(self, machine: Machine, why: str, *, can_go_cold: bool) -> None:
        self.left[machine.key] = why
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
