"""Two hosts and the controller, and a witness of where each guest runs and what it has written."""

import functools
from collections import Counter
from pathlib import Path

from poollet import AgentOptions
from poollet.agent.migrations.reconciler import MigrationReconciler
from poollet.api.compute import CORDON, FENCED, LEASE_NAMESPACE
from poollet.base.tasks import together
from poollet.controller.framework.cluster import Cluster
from poollet.controller.migrations.controller import Migrations
from poollet.controller.pools.lost_machines import LostMachines
from poollet.kube.client import Kube
from poollet.runtime.domain.observed import observed
from tests.lab.invariants import Witness, machine_uid
from tests.simulation.fake_migration import Network
from tests.simulation.processes import Process
from tests.simulation.world import Host, World

_STAMP_AT = 1024


class MovingWitness(Witness):
    """A guest that runs writes the next number into its memory and onto its local disks."""

    def __init__(self, api):
        super().__init__(api)
        self.libvirts = []
        self._latest = Counter()  # by the Machine's UID
        self.may_restart = set()
        self.may_go_back = set()  # its latest writes are lost with a fenced host
        self.fenced_users = {}  # by Ceph image, the libvirt whose guest had it at the fence

    def stopped(self, domain):
        """Ending a copy is no stop. Whether a guest was restarted unasked shows at its boot."""

    def booted(self, domain):
        uid = machine_uid(domain)
        may_boot = not self._latest[uid] or uid in self.may_restart or (uid, "stop") in self._asked
        self._expect(may_boot, "a guest was restarted unasked")
        for source in domain.live.findall("devices/disk/source[@name]"):
            user = self.fenced_users.get(source.get("name"), domain.daemon)
            self._expect(user is domain.daemon, "a fenced host's client was not blocklisted")
        self._check_and_run(domain)

    def resumed(self, domain):
        self._expect(domain.memory == self._latest[machine_uid(domain)], "old memory was resumed")
        self._check_and_run(domain)

    def blocklisted(self, image):
        self.fenced_users.pop(image, None)

    def ran(self, domain):
        uid = machine_uid(domain)
        self._latest[uid] += 1
        domain.memory = self._latest[uid]
        for disk in _local_disks(domain):
            with disk.open("r+b") as file:
                file.seek(_STAMP_AT)
                file.write(domain.memory.to_bytes(4))

    def _check_and_run(self, domain):
        uid = machine_uid(domain)
        copies = [each for libvirt in self.libvirts for each in libvirt.domains.values()]
        running = [e for e in copies if e.isActive() and not e.paused_for and machine_uid(e) == uid]
        self._expect(running == [domain], "two copies ran")
        for disk in _local_disks(domain):
            stamp = int.from_bytes(disk.read_bytes()[_STAMP_AT : _STAMP_AT + 4])
            self._expect(stamp == self._latest[uid] or uid in self.may_go_back, "writes were lost")
        self.ran(domain)


def _local_disks(domain):
    return [Path(each.get("file")) for each in domain.live.findall("devices/disk/source[@file]")]


class MovingHost(Host):
    async def run_agent(self, kube, runtime):
        self.world.heartbeat(self)
        options = AgentOptions(
            pool_name=self.pool, addresses_ip_override="192.0.2.1", addresses_hostname_override="a"
        )
        migrations = MigrationReconciler(kube, runtime, options)
        await together(super().run_agent(kube, runtime), migrations.run())

    def ended(self):
        super().ended()
        self.world.network.process_ended(self)

    def excuse_restarts(self):
        for domain in self.libvirt.domains.values():
            self.world.witness.may_restart.add(machine_uid(domain))

    def reboot(self):
        self.excuse_restarts()
        self.world.network.drop_connections()
        super().reboot()

    def kill_a_qemu(self):
        """Only the end of the guest's last memory excuses a restart."""
        for domain in [each for each in self.libvirt.domains.values() if each.isActive()][:1]:
            if getattr(domain, "memory", None):
                self.world.witness.may_restart.add(machine_uid(domain))
            domain.end()


class TwoHosts(World):
    WITNESS = MovingWitness
    CONTROLLERS = (Migrations, LostMachines)

    def __init__(self, folder, chance):
        super().__init__(folder, chance)
        self.network = Network(self)
        self.fault = None  # what happens at `crash_at`, in the place of a crash
        self.crash_after_perform = None  # by that many effects
        self.witness.libvirts = [host.libvirt for host in self.hosts]
        self.controller = Process(self._control, self.bugs)
        self.processes.append(self.controller)
        room = {"class/machine.tiny": "60"}
        for host in self.hosts:
            self.api.create("MachinePool", host.pool, spec={}, status={"allocatable": room})
            able = {"annotations": {"poollet.dev/max-migrations": "2"}}
            self.api.patch("MachinePool", host.pool, metadata=able)
            self.api.create("Lease", host.pool, metadata={"namespace": LEASE_NAMESPACE}, spec={})

    def make_hosts(self):
        return [MovingHost(self, pool, self.folder / pool) for pool in ("pool", "other")]

    def more_seams(self):
        # These only save time.
        quicker = {
            "poollet.base.work_queue._SLOW_ONES": 2,
            "poollet.runtime.reconcile.loop._WORKERS": 4,
            "poollet.runtime.guests.watch._WORKERS": 1,
            "poollet.runtime.hypervisor.guest.observed": functools.cache(observed),
        }
        return self.network.seams() | quicker

    def effect(self, name):
        if name == "perform" and self.crash_after_perform:
            self.crash_at = len(self.effects) + self.crash_after_perform
            self.crash_after_perform = None
        super().effect(name)

    def crash(self):
        if not self.fault:
            return super().crash()
        self.crash_at = None
        return self.fault()

    def host_of(self, name):
        pool = self.api.get("Machine", name)["spec"]["machinePoolRef"]["name"]
        return next(host for host in self.hosts if host.pool == pool)

    def migrate(self, name, **spec):
        migration = f"{name}-{len(self.api.history)}"
        self.api.create("MachineMigration", migration, spec={"machineRef": {"name": name}, **spec})
        if spec.get("cold"):
            self.witness.may_restart.add(self.api.get("Machine", name)["metadata"]["uid"])
        return migration

    def phase(self, migration):
        return self.api.get("MachineMigration", migration)["status"]["phase"]

    def heartbeat(self, host):
        """As an agent's start begins with."""
        self.api.patch("Lease", host.pool, spec={"renewTime": str(len(self.api.history))})
        self._set_ready(host, "True")

    def power_off(self, host):
        host.process.may_start.clear()
        host.reboot()
        self._set_ready(host, "Unknown")

    def fence(self, host):
        for domain in host.libvirt.domains.values():
            self.witness.may_go_back.add(machine_uid(domain))
        self.mark_as_fenced(host)

    def mark_as_fenced(self, host):
        mark = self.api.get("Lease", host.pool)["spec"]["renewTime"]
        spec = {"taints": [{"key": CORDON, "effect": "NoSchedule"}]}
        self.api.patch(
            "MachinePool", host.pool, metadata={"annotations": {FENCED: mark}}, spec=spec
        )

    def power_on(self, host):
        host.process.may_start.set()
        self.api.patch("MachinePool", host.pool, spec={"taints": None})

    async def settle(self):
        self.network.is_cut = False
        for host in self.hosts:
            self.power_on(host)
        await super().settle()
        for migration in self.api.list("MachineMigration"):
            assert migration["status"]["phase"] in ("Succeeded", "Failed"), migration
            assert not migration["metadata"].get("finalizers")
        for host in self.hosts:
            records = host.daemon.service.store.records
            assert not [
                key for key in records if records[key].migration and key not in host.orphans()
            ]
        for machine in self.api.list("Machine"):
            self._assert_has_followed(machine)
        self.witness.may_restart.clear()

    def _assert_has_followed(self, machine):
        assert "Moving" not in str(machine["status"])
        assert "Migrating" not in str(machine["status"])
        assert machine["status"]["observedGeneration"] == machine["metadata"]["generation"]
        for each in self.api.list("Volume") + self.api.list("NetworkInterface"):
            claim = each["spec"].get("claimRef") or each["spec"].get("machineRef") or {}
            if claim.get("uid") == machine["metadata"]["uid"]:
                pool = each["metadata"]["labels"]["poollet.dev/pool"]
                assert pool == machine["spec"]["machinePoolRef"]["name"]

    def _set_ready(self, host, status):
        ready = [{"type": "Ready", "status": status}]
        self.api.patch("MachinePool", host.pool, status={"conditions": ready})

    async def _control(self):
        cluster = Cluster(Kube(self.api))
        for start in self.CONTROLLERS:
            start(cluster)
        await cluster.run()
