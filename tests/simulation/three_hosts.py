"""Three hosts with power switches, links that can be cut, and the controller that fences them."""

import asyncio

from poollet.base.errors import Transient
from poollet.base.programs import ProgramFailed
from poollet.base.tasks import together
from poollet.controller.failover.fencing import Fencing
from poollet.controller.pools.silence import Silence
from poollet.kube.errors import ApiError
from tests.simulation.two_hosts import MovingHost, TwoHosts

_PROBE_TIME = 2.0


class _Link:
    """A host's way to the API."""

    def __init__(self, host):
        self._host = host

    async def request(self, *arguments, **more):
        self._require_link()
        return await self._host.world.api.request(*arguments, **more)

    async def lines(self, *arguments):
        self._require_link()
        async for line in self._host.world.api.lines(*arguments):
            self._require_link()
            yield line

    def _require_link(self):
        if self._host.is_cut:
            raise ApiError("the link is cut")


class SwitchedHost(MovingHost):
    def __init__(self, world, pool, folder):
        super().__init__(world, pool, folder)
        self.address = f"192.0.2.{len(pool)}"
        self.is_cut = False
        self.switch = "sound"  # or fails, ignores, slow, says-off
        self.last_unwell = -1000.0

    @property
    def api(self):
        return _Link(self)

    @property
    def is_on(self):
        return self.process.may_start.is_set()

    async def run_agent(self, kube, runtime):
        await together(super().run_agent(kube, runtime), self._keep_beating())

    async def _keep_beating(self):
        while True:
            await asyncio.sleep(10 if self.world.heartbeat(self) else 2)


class ThreeHosts(TwoHosts):
    CONTROLLERS = (*TwoHosts.CONTROLLERS, Silence, Fencing)

    def __init__(self, folder, chance):
        super().__init__(folder, chance)
        self.switched_off = []
        for host in self.hosts:
            addresses = [{"type": "InternalIP", "address": host.address}]
            self.api.patch("MachinePool", host.pool, status={"addresses": addresses})
            spec = {"machinePoolRef": {"name": host.pool}, "agent": f"fence_{host.pool}"}
            self.api.create("PowerSwitch", host.pool, spec=spec)

    def make_hosts(self):
        return [SwitchedHost(self, p, self.folder / p) for p in ("pool", "other", "thethird")]

    def more_seams(self):
        return super().more_seams() | {
            "poollet.controller.failover.fence_agent.output_of": self._fence_agent,
            "poollet.controller.failover.signs_of_life._answers": self._answers,
        }

    def heartbeat(self, host):
        if host.is_cut or self.api.away:
            return False
        self.api.patch("Lease", host.pool, spec={"renewTime": f"{len(self.api.history):09}"})
        self._set_ready(host, "True")
        return True

    def power_off(self, host):
        """The controller must find that out."""
        host.process.may_start.clear()
        host.reboot()

    def cut(self, host):
        host.is_cut = True
        self.api.wake_watches()

    def mend(self, host):
        if host.is_cut or not host.is_on:
            host.last_unwell = asyncio.get_running_loop().time()
        host.is_cut = False
        self.power_on(host)

    async def settle(self):
        for _ in range(8):  # an order to a slow switch may yet take effect
            for host in self.hosts:
                self.mend(host)
            await asyncio.sleep(10)
        await super().settle()

    async def _answers(self, endpoint):
        host = next(each for each in self.hosts if each.address == endpoint.host)
        if host.is_on and not host.is_cut:
            return True
        await asyncio.sleep(_PROBE_TIME)
        return False

    async def _fence_agent(self, agent, given, environment, deadline):
        host = next(each for each in self.hosts if agent == f"fence_{each.pool}")
        if b"action=off" in given:
            self._check_order(host)
        is_slow = host.switch == "slow"
        if b"action=off" in given and host.switch in ("sound", "slow"):
            delay = deadline + 5 if is_slow else 0.5
            asyncio.get_running_loop().call_later(delay, self.power_off, host)
        await asyncio.sleep(deadline if is_slow else 1)
        if host.switch in ("fails", "slow"):
            raise Transient("no answer")
        if b"action=status" in given and (host.switch == "says-off" or not host.is_on):
            raise ProgramFailed("", 2, b"Status: OFF")
        return b""

    def _check_order(self, host):
        self.effect("switch off")
        self.switched_off.append(host)
        well_for = asyncio.get_running_loop().time() - host.last_unwell
        if host.is_on and not host.is_cut and well_for > 2 * _PROBE_TIME:
            self.bugs.append(f"{host.pool} was healthy, and was switched off")
