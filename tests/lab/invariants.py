"""What must hold, whatever fails.

1. No guest is stopped, and no device detached, unless its Machine asks for it.
2. No disk's data is lost while its Machine lists it, nor within the retention time after a detach
   or a deletion.
3. A Machine has at most one VM, and a Volume at most one Machine.
4. Once faults stop, everything converges, and nothing is left but reported orphans and the trash.
"""

import base64
import json
from pathlib import Path
from xml.etree import ElementTree

import libvirt

from iri.keys import MACHINE_UID
from poollet.runtime.hypervisor import monitor
from tests.lab.base import eventually


def machine_uid(domain):
    stored = domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE)  # an adoption changes only this
    carried = ElementTree.fromstring(stored).findtext("metadata/{*}machine")
    return json.loads(carried)["labels"][MACHINE_UID]


def _alias(volume):
    return "ua-volume-" + base64.urlsafe_b64encode(volume.encode()).decode().rstrip("=")


def aliases_of(spec):
    """Each device that a Machine lists, by its alias in the domain."""
    return {_alias(each["name"]): each for each in spec.get("volumes", [])} | {
        f"ua-networkinterface-{each['name']}": each for each in spec.get("networkInterfaces", [])
    }


def _restart_request(machine):
    return machine["metadata"].get("annotations", {}).get("poollet.dev/restart")


class Witness:
    """Hears each change of a Machine and each act on a guest, and holds them to 1, 2 and 3."""

    def __init__(self, api):
        self.api = api
        self.broken = []
        self._asked = set()
        self._written = set()
        self._first_uids = {}  # of undeleted Machines

    def machine_changed(self, before, after):
        uid, spec = after["metadata"]["uid"], after["spec"]
        if deleted := after["metadata"].get("annotations", {}).get("poollet.dev/undeletes"):
            self._first_uids[uid] = self._first_uids.get(deleted, deleted)
        if spec.get("power") == "Off" or "deletionTimestamp" in after["metadata"]:
            self._asked.add((uid, "stop"))
        if before and _restart_request(before) != _restart_request(after):
            self._asked.add((uid, "stop"))
        for alias, entry in aliases_of(before["spec"] if before else {}).items():
            now = aliases_of(spec).get(alias)
            if now is None or now.get("volumeRef") != entry.get("volumeRef"):
                self._asked.add((uid, alias))

    def all_is_settled(self):
        """What was asked for is done, and no longer excuses anything."""
        machines = self.api.list("Machine")
        # A replug is not done for as long as another Machine has the new Volume.
        waiting = {m["metadata"]["uid"] for m in machines if "is claimed by" in str(m["status"])}
        # A deletion stands: an agent that missed it may yet learn of it, by a watch from the past.
        present = {m["metadata"]["uid"] for m in machines}
        self._asked = {
            (uid, act)
            for uid, act in self._asked
            if (uid not in present if act == "stop" else uid in waiting)
        }
        for machine in machines:
            self.machine_changed(None, machine)

    def stopped(self, domain):
        self._expect((machine_uid(domain), "stop") in self._asked, "a guest was stopped unasked")

    def detached(self, domain, alias):
        self._expect((machine_uid(domain), alias) in self._asked, f"{alias} was detached unasked")

    def booted(self, domain):
        """It matters only with several hosts."""

    def defined(self, domain, tree):
        sources = {each.get("file") for each in tree.findall("devices/disk/source")}
        self._expect(sources.issuperset(domain.overlays.values()), "a snapshot's writes were lost")

    def opened(self, domain, disk):
        uid, source = machine_uid(domain), disk.find("source")
        others = [each for each in domain.daemon.domains.values() if each is not domain]
        self._expect(uid not in map(machine_uid, others), "a Machine has two VMs")
        if image := source.get("name"):
            devices = (device for each in others for device in each.guests_devices())
            users = [each for each in devices if each.find(f"source[@name='{image}']") is not None]
            self._expect(not users, f"two guests have {image}")
            return
        mark = f"{self._first_uids.get(uid, uid)} {disk.find('alias').get('name')}".encode()
        with Path(source.get("file")).open("r+b") as file:
            self._expect(mark not in self._written or file.read(len(mark)) == mark, "data was lost")
            file.seek(0)
            file.write(mark)
        self._written.add(mark)

    def assert_all_data_is_in(self, state_dir):
        """For a history that is shorter than the retention times, and purges nothing."""
        disks = [each.read_bytes() for each in state_dir.glob("machines/**/volumes/*/disk.[rq]*")]
        lost = [mark for mark in self._written if not any(d.startswith(mark) for d in disks)]
        assert not lost, "neither a VM nor the trash has these"

    def _expect(self, holds, otherwise):
        if not holds:
            self.broken.append(otherwise)


class Vigil:
    """The invariants for real guests. One that it watches writes and checks its disk `odb`."""

    _WRITER = (
        "(n=0; while :; do n=$((n+1)); echo $n | dd of={disk} conv=fsync,sync 2>/dev/null; "
        "echo 3 >/proc/sys/vm/drop_caches; [ $(head -n1 {disk}) = $n ] || touch /lost; "
        "echo $n >/count; sleep 1; done) & true"
    )

    def __init__(self, host):
        self.host, self._guests = host, {}

    def over(self, name, *volumes, **more):
        guest = self.host.boot(name, volumes or [{"name": "data", "emptyDisk": {}}], **more)
        guest.run(self._WRITER.format(disk=guest.disk("odb")))
        self._guests[guest] = guest.qemu
        return guest

    def assert_unharmed(self):
        """1 and 2. A disk that was away for a moment would fail the writer from then on."""
        for guest, qemu in self._guests.items():
            assert guest.qemu == qemu, "a guest was stopped"
            said = guest.run("rm /count; until [ -e /count ]; do sleep .2; done; ls /lost")
            assert "/lost: No such file" in said, said

    def assert_all(self, orphans=()):
        api, virt, folder = self.host.api, self.host.virt, self.host.state_dir
        pool = self.host.pool
        eventually(lambda: assert_converged(api, virt.connection, folder, orphans, pool) or True)
        self.assert_unharmed()


def assert_converged(api, connection, state_dir, orphans=(), pool=None):
    """Invariants 3 and 4, for one host with the namespace's Machines, or those of `pool`.

    `orphans` are VMs' IDs.
    """
    machines, elsewhere = {}, set()
    for each in api.list("Machine"):
        if pool and each["spec"]["machinePoolRef"]["name"] != pool:
            elsewhere.add(each["metadata"]["uid"])
        else:
            machines[each["metadata"]["uid"]] = each
    domains = connection.listAllDomains()
    folders = {each.name for each in state_dir.glob("machines/[!.]*")}
    assert folders <= {each.UUIDString() for each in domains}
    owned = {machine_uid(each): each for each in domains if each.UUIDString() not in orphans}
    assert len(owned) == len(domains) - len(orphans), "a Machine has two VMs"
    assert owned.keys() <= machines.keys(), "a domain is left over"

    claims = {}
    for kind, field in (("Volume", "claimRef"), ("NetworkInterface", "machineRef")):
        for each in api.list(kind):
            claims[kind, each["metadata"]["name"]] = each["spec"].get(field, {}).get("uid")
    held = elsewhere | {machine_uid(each) for each in domains if each.UUIDString() in orphans}
    for uid, machine in machines.items():
        assert "deletionTimestamp" not in machine["metadata"], "a finalizer is left over"
        listed = aliases_of(machine["spec"])
        needs = {alias: _need(entry) for alias, entry in listed.items() if _need(entry)}
        assert all(claims[need] for need in needs.values()), "what is free was not claimed"
        waiting = {alias for alias, need in needs.items() if claims[need] != uid}
        if waiting:
            held.add(uid)  # it may keep a device until its successor is free
        held |= {need for need in needs.values() if claims[need] == uid}
        if uid not in owned:
            assert waiting, "a Machine has no VM"
            continue
        on = machine["spec"].get("power") != "Off"
        assert machine["status"]["state"] == ("Running" if on else "Shutdown")
        assert owned[uid].isActive() == on
        assert owned[uid].state()[0] != libvirt.VIR_DOMAIN_PMSUSPENDED, "a guest sleeps"
        tree = ElementTree.fromstring(owned[uid].XMLDesc())
        found = {each.find("alias").get("name"): each for each in tree.findall("devices/*[alias]")}
        aliases = monitor.aliases(owned[uid]) if on else found
        present = {alias for alias in aliases if alias.startswith("ua-")}
        # A Volume that a waiting entry still has can't come again under another entry.
        reported = machine["status"].get("volumes", [])
        kept = {
            each.get("handle") for each in reported if _alias(each["name"]) in waiting & present
        }
        kept |= {found[a].findtext("serial", "").partition("-")[2] for a in waiting & found.keys()}
        waiting |= {
            alias
            for alias, (kind, name) in needs.items()
            if kind == "Volume" and api.get(kind, name)["status"]["access"]["handle"] in kept
        }
        assert present - waiting == listed.keys() - waiting
    assert all(not uid or need in held or uid in held for need, uid in claims.items()), (
        "a claim is left"
    )
    # A disk that libvirt lost track of shows only in the stored definition.
    forms = (0, libvirt.VIR_DOMAIN_XML_INACTIVE)
    in_use = sum(max(each.XMLDesc(form).count("<secret ") for form in forms) for each in domains)
    assert len(connection.listAllSecrets()) <= in_use, "a secret is left over"


def _need(entry):
    for kind, field in (("Volume", "volumeRef"), ("NetworkInterface", "networkInterfaceRef")):
        if field in entry:
            return kind, entry[field]["name"]
    return None
