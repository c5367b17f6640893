"""Guests whose disks tell of which instant a snapshot is, and targets for their backups."""

import json
import re

from tests.lab.base import eventually, unique
from tests.lab.cloud import Traveller
from tests.lab.host import empty_disk

# Each round puts a numbered block with its checksum on the first disk, and then on the second.
_WRITER = (
    "(n={last}; while :; do n=$((n+1)); for d in {disks}; do "
    "echo $n $((n*7919%10007)) | dd of=$d seek=$n conv=fsync,sync,notrunc 2>/dev/null "
    "|| touch /lost; done; echo $n >/count.new; mv /count.new /count; sleep {rest}; done) & true"
)
PASSWORD = b"correct horse"


def last_record(text):
    """They must be whole, and be all from the first on."""
    records = [tuple(map(int, pair)) for pair in re.findall(r"(\d+) (\d+)\n", text + "\n")]
    assert records == [(n, n * 7919 % 10007) for n in range(1, len(records) + 1)]
    return len(records)


def instant_of(first, second):
    """Of two disks' content, which must be of one instant."""
    ahead, behind = last_record(first), last_record(second)
    assert ahead - behind in (0, 1), "the disks are of different instants"
    return behind


def instant_in(guest):
    disks = map(guest.disk, ("odb", "odc"))
    return instant_of(*(guest.run(f"dd if={d} bs=64k 2>/dev/null | tr -d '\\0'") for d in disks))


def backup_target(api, name, repository, keys=None, namespaces=("*",)):
    api.inside("poollet-system").secret(name, {"RESTIC_PASSWORD": PASSWORD, **(keys or {})})
    secret = {"namespace": "poollet-system", "name": name}
    spec = {"repository": str(repository), "secretRef": secret, "namespaces": list(namespaces)}
    api.put("BackupTarget", name, spec=spec)


class Keeper(Traveller):
    """It writes to its volumes `one` and `two`, which hold 8,191 rounds."""

    REST = 0.1  # seconds after each round

    @classmethod
    def make(cls, cloud, name, site, second=None, **more):
        volumes = [empty_disk("one", "4Mi"), second or empty_disk("two", "4Mi")]
        cloud.machine(name, site, volumes, **more)
        return cls(cloud, name).await_boot().write_on()

    def write_on(self):
        """After a boot, from where its disks are."""
        guest = self.guest
        disks = " ".join(map(guest.disk, ("odb", "odc")))
        last = instant_in(guest)
        guest.run(_WRITER.format(last=last, disks=disks, rest=self.REST))
        eventually(lambda: self.rounds() > last + 1)
        return self

    def snapshot(self, *arguments):
        return self.cloud.operator("snapshot", *arguments[:1], self.name, *arguments[1:])

    def take(self, name, *arguments):
        """Gives the least and the most records that it may hold."""
        before = self.rounds()
        self.snapshot("create", name, *arguments)
        return range(before, self.rounds() + 2)

    def restore(self, *arguments):
        """Gives the instant that the guest then finds."""
        boots = self.guest.serial_log.count("Hello from")
        self.snapshot("restore", *arguments, "--yes")
        return instant_in(self.await_boot(boots + 1).guest)

    def snapshots(self, *arguments):
        return {row["name"]: row for row in json.loads(self.snapshot("list", "-ojson", *arguments))}

    def undo_snapshots(self):
        return [name for name in self.snapshots() if "before-restore" in name]

    def delete_undo_snapshots(self):
        for name in self.undo_snapshots():
            self.snapshot("delete", name, "--yes")

    def exported(self, snapshot, volume):
        file = self.cloud.folder / f"{unique('export')}.raw"
        self.cloud.operator("export", self.name, file, "--snapshot", snapshot, "--volume", volume)
        return file.read_bytes().replace(b"\0", b"").decode()

    def instant_of(self, snapshot):
        return instant_of(self.exported(snapshot, "one"), self.exported(snapshot, "two"))

    def assert_writing(self):
        rounds = self.rounds()
        assert rounds, "the guest has restarted"
        eventually(lambda: self.rounds() > rounds + 1)
        guest = self.guest
        assert "No such file" in guest.run("echo 3 >/proc/sys/vm/drop_caches; ls /lost")
        for disk in map(guest.disk, ("odb", "odc")):
            assert (
                last_record(guest.run(f"dd if={disk} count={rounds + 1} 2>/dev/null | tr -d '\\0'"))
                == rounds
            )

    def most_layers(self):
        """Of one disk, with those that only snapshots need."""
        folders = (self.site.state / "machines" / self.id / "volumes").glob("[!.]*")
        return max(len([*each.glob("layer-*"), *each.glob("disk.[qr]*")]) for each in folders)
