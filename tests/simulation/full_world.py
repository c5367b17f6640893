"""Two hosts with snapshots, backups, restores and Ceph, and what a user can begin on them."""

import asyncio
import copy
import datetime
import functools
import json
import types
import uuid

from iri.keys import MACHINE_UID
from iri.snapshots import SnapshotStage
from poollet.agent.restores.reconciler import RestoreReconciler
from poollet.agent.snapshots.reconciler import SnapshotReconciler
from poollet.api.host_report import HOST_REPORT, HostReport
from poollet.api.meta import timestamp
from poollet.api.operations.restores import RESTORE_FINALIZER
from poollet.base.tasks import together
from poollet.controller.resizes import Resizes
from poollet.controller.restores.controller import Restores
from poollet.controller.snapshots.binder import Binder
from poollet.controller.snapshots.lost import LostSnapshots
from tests.lab.host import empty_disk
from tests.simulation import fake_layers
from tests.simulation.disk_model import DiskModel
from tests.simulation.fake_ceph import SIZE, FakeCeph
from tests.simulation.fake_layers import content_of
from tests.simulation.fake_restic import FakeRestic
from tests.simulation.two_hosts import MovingHost, TwoHosts
from tests.simulation.world import VOLUMES

LOCAL = [empty_disk("one", SIZE), empty_disk("two", SIZE)]
IN_CEPH = [
    {"name": n, "volumeRef": {"name": v}} for n, v in zip(("one", "two"), VOLUMES, strict=True)
]
_OWNED = ("MachineSnapshot", "MachineRestore")


class FullHost(MovingHost):
    async def run_agent(self, kube, runtime):
        snapshots = SnapshotReconciler(kube, runtime, self.pool)
        restores = RestoreReconciler(kube, runtime, self.pool)
        await together(
            super().run_agent(kube, runtime), snapshots.run(), restores.run(), self._report()
        )

    def excuse_restarts(self):
        self.world.witness.may_restart = True

    async def _report(self):
        """As the pool's reconciler does."""
        while True:
            records = self.daemon.service.store.records.values()
            vms = {r.id: r.metadata.labels[MACHINE_UID] for r in records if not r.deleted_at}
            annotations = {HOST_REPORT: str(HostReport(vms=vms))}
            if not self.world.api.away:
                self.world.api.patch("Lease", self.pool, metadata={"annotations": annotations})
                self.world.heartbeat(self)
            await asyncio.sleep(15)


class FullWorld(TwoHosts):
    WITNESS = DiskModel
    CONTROLLERS = (*TwoHosts.CONTROLLERS, Binder, LostSnapshots, Restores, Resizes)

    def __init__(self, folder, chance):
        super().__init__(folder, chance)
        self.ceph = self.witness.ceph = FakeCeph(self, VOLUMES)
        self.api.now = lambda: timestamp(self.now())
        self.api.on_change = self._saw
        for host in self.hosts:
            host.libvirt.touching_files = self.allowed_to_block
            host.libvirt.has_apparmor = False
        self.api.create("Secret", "key", data={"RESTIC_PASSWORD": "eA=="})
        spec = {"repository": "/r", "secretRef": {"name": "key", "namespace": "default"}}
        status = {"repository": "/r", "repositoryID": "id"}
        self.api.create("BackupTarget", "shelf", spec=spec | {"namespaces": ["*"]}, status=status)
        self.was_committed = set()  # restores, by name
        self.was_rewound = False
        self.base_state = self.base_id = self.volumes = None

    def make_hosts(self):
        return [FullHost(self, pool, self.folder / pool) for pool in ("pool", "other")]

    def now(self):
        seconds = asyncio.get_running_loop().time()
        return datetime.datetime(2100, 1, 1, tzinfo=datetime.UTC) + datetime.timedelta(0, seconds)

    def effect(self, name):
        """The guests write between any two of poollet's."""
        super().effect(name)
        with self.allowed_to_block():
            for domain in self.running():
                self.witness.ran(domain)

    def running(self):
        domains = (each for host in self.hosts for each in host.libvirt.domains.values())
        return [each for each in domains if each.isActive() and not each.paused_for]

    def ceph_answers(self, command):
        answer = self.ceph.rbd(command)
        return super().ceph_answers(command) if answer is None else answer

    def more_seams(self):
        async def on_ceph(command, *arguments, **_):
            if command == "convert":
                source = next(each for each in arguments if each.startswith("json:"))
                with self.allowed_to_block():
                    self.ceph.fill(arguments[-1], fake_layers.content_named(source))
            return json.dumps({"virtual-size": SIZE})

        clock = type("Clock", (datetime.datetime,), {"now": lambda _: self.now()})
        operations = "poollet.controller.framework.operations"
        return (
            super().more_seams()
            | FakeRestic(self).seams()
            | fake_layers.seams(self)
            | {
                "poollet.runtime.restores.staging.within_reserve": lambda _, job: job,
                "poollet.ceph.image.qemu_img": on_ceph,
                f"{operations}.datetime": types.SimpleNamespace(datetime=clock, UTC=datetime.UTC),
                f"{operations}.timestamp": lambda: timestamp(self.now()),
            }
        )

    def _saw(self, resource, before, after):
        metadata, status = after["metadata"], after.get("status", {})
        if resource == "machinerestores":
            if status.get("phase") == "Restoring":
                self.was_committed.add(metadata["name"])
            # After a fence, nobody knows whether one that was committed has ended.
            if status.get("phase") == "Failed" and metadata["name"] not in self.was_committed:
                self.witness.may_return_to.pop(metadata["name"], None)
        elif resource == "machines":
            self.witness.machine_changed(before, after)
            if not self.api.get("Machine", metadata["name"]):
                asyncio.get_running_loop().call_soon(self._collect_garbage, metadata["uid"])

    def _collect_garbage(self, uid):
        for kind in _OWNED:
            for each in self.api.list(kind):
                if any(o["uid"] == uid for o in each["metadata"].get("ownerReferences", ())):
                    self.api.delete(kind, each["metadata"]["name"])

    async def prepare(self, volumes):
        """Makes `web`, with the snapshot and the backup `base`."""
        self.volumes = volumes
        self.machine("web", volumes=volumes)
        await self.until(lambda: self.api.get("Machine", "web")["status"]["state"] == "Running")
        base = self._take("base", backup={"targetRef": {"name": "shelf"}})
        await self.until(lambda: "Uploaded" in str(self.api.get("MachineSnapshot", "base")))
        self.base_id, self.base_state = base, self.snapshots_on(self.hosts[0])[base][1]

    async def until(self, holds, seconds=60):
        for _ in range(seconds * 2):
            if holds():
                return
            await asyncio.sleep(0.5)
        raise AssertionError("it does not get there")

    def snapshots_on(self, host):
        """By each one's ID: its VM's, and its state."""
        found = {}
        for record in host.daemon.service.store.records.values():
            for each in record.snapshots.values():
                if each.stage is SnapshotStage.READY and not (
                    record.migration or record.deleted_at
                ):
                    read = functools.partial(
                        self._content, host.folder / "machines" / record.id, each
                    )
                    found[each.id] = record.id, {disk.name: read(disk) for disk in each.disks}
        return found

    def _content(self, vm_folder, snapshot, disk):
        if disk.ceph_image:
            return self.ceph.snapshots[disk.ceph_image].get(f"poollet-{snapshot.id}", "missing")
        folder = vm_folder / "volumes" / disk.folder
        layers = json.loads((folder / "layers.json").read_text())
        chain = [layers["marks"][snapshot.id]]
        while parent := layers["parents"][chain[-1]]:
            chain.append(parent)
        return content_of([folder / each for each in chain])

    # What a user can begin. None waits.

    def snapshot(self):
        self._take(self._new_name())

    def backup(self):
        self._take(self._new_name(), backup={"targetRef": {"name": "shelf"}})

    def restore(self):
        """A Machine that is gone is made anew from its backup."""
        if self.api.get("Machine", "web"):
            self._restore("web", from_backup=self.chance.random() < 0.5)
        else:
            self._make_from("web", LOCAL, from_backup=True)

    def clone(self):
        from_backup = self.volumes is IN_CEPH or self.chance.random() < 0.5
        self._make_from(f"copy-{self._new_name()}", LOCAL, from_backup=from_backup)

    def migration(self):
        if self.api.get("Machine", "web"):
            self.migrate("web")

    def resize(self):
        annotations = {"poollet.dev/resize": '{"machineClass": ["tiny", "double"]}'}
        spec = {"machineClassRef": {"name": "double"}}
        self.api.patch("Machine", "web", metadata={"annotations": annotations}, spec=spec)

    def detach(self):
        if machine := self.api.get("Machine", "web"):
            self.api.patch("Machine", "web", spec={"volumes": machine["spec"]["volumes"][:1]})

    def delete(self):
        self.witness.may_restart = True  # it may be undeleted
        self.api.delete("Machine", "web")

    def undelete(self):
        """It deletes a Machine that is there, and waits until the trash has it."""
        if machine := self.api.get("Machine", "web"):
            self.delete()
            asyncio.get_running_loop().call_soon(self._undelete, copy.deepcopy(machine), 200)

    def fence(self):
        # What the guest has written on a migration's target is lost with that host.
        self.witness.may_go_back = self.volumes is LOCAL and bool(self.api.list("MachineMigration"))
        host = self.host_of("web") if self.api.get("Machine", "web") else self.hosts[0]
        self.power_off(host)
        self.mark_as_fenced(host)

    def _undelete(self, deleted, tries):
        uid = deleted["metadata"]["uid"]
        for host in self.hosts:
            is_there = any(each.id == uid for each in host.daemon.service.trash.entries)
            if is_there and not self.api.get("Machine", "web"):
                spec = deleted["spec"] | {"machinePoolRef": {"name": host.pool}}
                metadata = {"annotations": {"poollet.dev/undeletes": uid}}
                self.api.create("Machine", "web", metadata, spec=spec, status={"state": "Pending"})
                return
        if tries:
            asyncio.get_running_loop().call_later(0.2, self._undelete, deleted, tries - 1)

    def _new_name(self):
        return f"n{self.chance.getrandbits(32)}"

    def _new_uid(self):
        return {"uid": str(uuid.UUID(int=self.chance.getrandbits(128)))}

    def _take(self, name, **spec):
        metadata = self._new_uid()
        self.api.create(
            "MachineSnapshot", name, metadata, spec={"machineRef": {"name": "web"}, **spec}
        )
        return metadata["uid"]

    def _restore(self, machine, *, from_backup, **spec):
        name = self._new_name()
        spec["machineRef"] = {"name": machine}
        if from_backup:
            spec["backup"] = {"targetRef": {"name": "shelf"}, "id": self.base_id}
        else:
            spec["snapshotRef"] = {"name": "base"}
        self.witness.may_return_to[name] = machine, self.base_state
        metadata = self._new_uid() | {"finalizers": [RESTORE_FINALIZER]}
        self.api.create("MachineRestore", name, metadata, spec=spec)
        if self.chance.random() < 0.3:
            delay = self.chance.choice((0.01, 0.05, 0.1, 0.3, 1))
            asyncio.get_running_loop().call_later(delay, self.api.delete, "MachineRestore", name)
        return name

    def _make_from(self, name, volumes, *, from_backup):
        restore = self._restore(name, from_backup=from_backup, newMachine=True)
        pool = self.chance.choice(self.hosts).pool if from_backup else "pool"
        spec = {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": pool}}
        metadata = {"annotations": {"poollet.dev/starts-from": restore}}
        spec["volumes"] = volumes
        self.api.create("Machine", name, metadata, spec=spec, status={"state": "Pending"})
