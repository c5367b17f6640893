"""What must hold, whatever fails.

1. No guest is stopped, and no device detached, unless its Machine asks for it.
2. No disk's data is lost while its Machine lists it, nor within the retention time after a detach.
3. A Machine has at most one VM, and a Volume at most one Machine.
4. Once faults stop, everything converges, and nothing is left over but reported orphans.
"""

import base64
import json
from pathlib import Path
from xml.etree import ElementTree

from iri.keys import MACHINE_UID


def machine_uid(domain):
    carried = ElementTree.fromstring(domain.XMLDesc()).findtext("metadata/{*}machine")
    return json.loads(carried)["labels"][MACHINE_UID]


def aliases_of(spec):
    """Each device that a Machine lists, by its alias in the domain."""
    encode = lambda name: base64.urlsafe_b64encode(name.encode()).decode().rstrip("=")  # noqa: E731
    return {f"ua-volume-{encode(each['name'])}": each for each in spec.get("volumes", [])} | {
        f"ua-networkinterface-{each['name']}": each for each in spec.get("networkInterfaces", [])
    }


class Witness:
    """Hears each change of a Machine and each act on a guest, and holds them to 1, 2 and 3."""

    def __init__(self, api):
        self.api = api
        self.broken = []
        self._asked = set()
        self._written = set()

    def machine_changed(self, before, after):
        uid, spec = after["metadata"]["uid"], after["spec"]
        if spec.get("power") == "Off" or "deletionTimestamp" in after["metadata"]:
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
        self._asked = {(uid, act) for uid, act in self._asked if uid in waiting and act != "stop"}
        for machine in machines:
            self.machine_changed(None, machine)

    def stopped(self, domain):
        self._expect((machine_uid(domain), "stop") in self._asked, "a guest was stopped unasked")

    def detached(self, domain, alias):
        self._expect((machine_uid(domain), alias) in self._asked, f"{alias} was detached unasked")

    def opened(self, domain, disk):
        uid, source = machine_uid(domain), disk.find("source")
        others = [each for each in domain.daemon.domains.values() if each is not domain]
        self._expect(uid not in map(machine_uid, others), "a Machine has two VMs")
        if image := source.get("name"):
            users = [each for each in others if each.isActive() and f'"{image}"' in each.XMLDesc()]
            self._expect(not users, f"two guests have {image}")
            return
        mark = f"{uid} {disk.find('alias').get('name')}".encode()
        with Path(source.get("file")).open("r+b") as file:
            self._expect(mark not in self._written or file.read(len(mark)) == mark, "data was lost")
            file.seek(0)
            file.write(mark)
        self._written.add(mark)

    def _expect(self, holds, otherwise):
        if not holds:
            self.broken.append(otherwise)


def assert_converged(api, connection, state_dir, orphans=()):
    """Invariants 3 and 4, for one host with all of the API's Machines. `orphans` are VMs' IDs."""
    machines = {each["metadata"]["uid"]: each for each in api.list("Machine")}
    domains = connection.listAllDomains()
    assert {each.name for each in state_dir.glob("machines/*")} <= {d.UUIDString() for d in domains}
    owned = {machine_uid(each): each for each in domains if each.UUIDString() not in orphans}
    assert len(owned) == len(domains) - len(orphans), "a Machine has two VMs"
    assert owned.keys() <= machines.keys(), "a domain is left over"

    claims = {}
    for kind, field in (("Volume", "claimRef"), ("NetworkInterface", "machineRef")):
        for each in api.list(kind):
            claims[kind, each["metadata"]["name"]] = each["spec"].get(field, {}).get("uid")
    held = {machine_uid(each) for each in domains if each.UUIDString() in orphans}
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
        tree = ElementTree.fromstring(owned[uid].XMLDesc())
        found = {each.find("alias").get("name"): each for each in tree.findall("devices/*[alias]")}
        present = {alias for alias in found if alias.startswith("ua-")}
        # A Volume that a waiting entry still has can't come again under another entry.
        kept = {
            found[alias].findtext("serial", "").partition("-")[2] for alias in waiting & present
        }
        waiting |= {
            alias
            for alias, (kind, name) in needs.items()
            if kind == "Volume" and api.get(kind, name)["status"]["access"]["handle"] in kept
        }
        assert present - waiting == listed.keys() - waiting
    assert all(not uid or need in held or uid in held for need, uid in claims.items()), (
        "a claim is left"
    )
    in_use = "".join(each.XMLDesc() for each in domains)
    assert len(connection.listAllSecrets()) <= in_use.count("<secret "), "a secret is left over"


def _need(entry):
    for kind, field in (("Volume", "volumeRef"), ("NetworkInterface", "networkInterfaceRef")):
        if field in entry:
            return kind, entry[field]["name"]
    return None
