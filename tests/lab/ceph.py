"""One monitor and one OSD in memory, with cephx."""

import contextlib
import json
import re
import shlex
import socket
import uuid
from pathlib import Path

from tests.lab.base import ROOT, eventually, free_ports, process, sh, unique

_MANUAL = ROOT / "docs/how-to/volumes.md"


class Ceph:
    def __init__(self, folder, ip="127.0.0.1"):
        folder.mkdir()
        self.folder = folder
        self.ip = ip
        self.monitor = f"{ip}:{free_ports(1)[0]}"
        self.config = folder / "ceph.conf"

    @contextlib.contextmanager
    def started(self):
        folder, fsid, keyring = self.folder, uuid.uuid4(), self.folder / "keyring"
        settings = {
            "fsid": fsid,
            "mon host": f"v1:{self.monitor}",
            "public addr": self.ip,
            "keyring": keyring,
            "run dir": folder,
            "admin socket": "",
            "log file": "/dev/stderr",
            "mon cluster log file": "/dev/null",
            "crash dir": folder,
            "mon data": folder / "mon",
            "mon data avail crit": 0,
            "osd data": folder / "osd",
            # Debian 13's own default is a relative path.
            "osd class dir": next(Path("/usr/lib").glob("*/rados-classes")),
            "osd objectstore": "memstore",
            "osd pool default size": 1,
            "osd crush chooseleaf type": 0,
            "ms bind msgr2": "false",
            "paxos propose interval": 0.05,
            "osd pool default pg num": 1,
            "osd pool default pgp num": 1,
            "memstore device bytes": 4 << 30,
        }
        self.config.write_text("[global]\n" + "".join(f"{k} = {v}\n" for k, v in settings.items()))
        keyring.touch()
        for name, rights in {
            "mon.": ["mon", "allow *"],
            "osd.0": ["mon", "allow *", "--cap", "osd", "allow *"],
            "client.admin": ["mon", "allow *", "--cap", "osd", "allow *"],
            "client.guest": ["mon", "profile rbd", "--cap", "osd", "profile rbd"],
        }.items():
            sh("ceph-authtool", keyring, "--gen-key", "-n", name, "--cap", *rights)
        self.key = sh("ceph-authtool", keyring, "-p", "-n", "client.guest").strip().encode()
        monmap, address = folder / "monmap", f"[v1:{self.monitor}]"
        sh("monmaptool", "--create", "--fsid", fsid, "--addv", "a", address, monmap)
        self.run("ceph-mon", "--mkfs", "-i", "a", "--monmap", monmap)
        log, config = folder / "log", ("-f", "-c", self.config)
        with process(
            "ceph-mon", *config, "-i", "a", "--public-addrv", address, log=log
        ) as self.mon:
            osd = uuid.uuid4()
            self.run("ceph", "osd", "create", osd)
            (folder / "osd").mkdir()
            self.run("ceph-osd", "--mkfs", "-i", 0, "--osd-uuid", osd)
            with process("ceph-osd", *config, "-i", 0, log=log):
                self.run("ceph", "osd", "pool", "create", "pool", 1)
                yield self

    @contextlib.contextmanager
    def serving_s3(self):
        """Gives the URL, and the keys for restic."""
        port = free_ports(1)[0]
        keys = {"AWS_ACCESS_KEY_ID": b"backups", "AWS_SECRET_ACCESS_KEY": b"the secret key"}
        user = "--uid=u", "--display-name=u", "--access-key=backups", "--secret-key=the secret key"
        self.run("radosgw-admin", "user", "create", *user)
        listening = f"--rgw-frontends=beast endpoint={self.ip}:{port}", "--rgw-thread-pool-size=8"
        command = "radosgw", "-f", "-c", self.config, "-n", "client.admin", *listening

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex((self.ip, port)) == 0

        with process(*command, log=self.folder / "s3.log") as self.gateway:
            eventually(listens, every=0.2)
            yield f"http://{self.ip}:{port}", keys

    def offer(self, api, name="ceph", **annotations):
        """Makes a VolumePool of it, with the rights that the manual gives the controller."""
        (command,) = re.findall(
            r"^ceph auth .*? >key$", _MANUAL.read_text(), re.DOTALL | re.MULTILINE
        )
        words = shlex.split(command.replace("\\\n", "").replace("pool=vms", "pool=pool"))
        key = self.run(*words[:-1])
        texts = {"monitors": self.monitor, "pool": "pool", "userID": "poollet", "userKey": key}
        api.inside("poollet-system").secret(name, {k: text.encode() for k, text in texts.items()})
        spec = {"providerID": f"ceph://poollet-system/{name}"}
        api.put("VolumePool", name, {"annotations": annotations}, spec=spec)

    def run(self, program, *arguments):
        return sh(program, "-c", self.config, *arguments, timeout=120)

    def size(self, image):
        return json.loads(self.run("rbd", "info", "--format=json", image))["size"]

    def volume(self, api, name, mebibytes=16, passphrase=None):
        """Gives the entry for a Machine."""
        spec = {"resources": {"storage": f"{mebibytes}Mi"}}
        if passphrase:
            api.secret(f"{name}-luks", {"encryptionKey": passphrase})
            spec["encryption"] = {"secretRef": {"name": f"{name}-luks"}}
        api.put("Volume", name, spec=spec)
        self.provide(api, name, mebibytes, passphrase)
        return {"name": name, "volumeRef": {"name": name}}

    def provide(self, api, name, mebibytes=16, passphrase=None):
        """Plays the storage provider."""
        image = self.last_image = f"pool/{unique(name)}"
        self.run("rbd", "create", f"--size={mebibytes}M", "--image-feature=layering", image)
        if passphrase:
            self._encrypt(image, mebibytes, passphrase)
        api.secret(f"{name}-ceph", {"userID": b"guest", "userKey": self.key})
        access = {
            "driver": "ceph",
            "handle": f"handle-{name}",
            "volumeAttributes": {"monitors": self.monitor, "image": image},
            "secretRef": {"name": f"{name}-ceph"},
        }
        size = {"storage": f"{mebibytes}Mi"}
        api.patch(
            "Volume", name, status={"state": "Available", "access": access, "resources": size}
        )

    def _encrypt(self, image, mebibytes, passphrase):
        """By cryptsetup, whose key derivation can be made quick."""
        header = self.folder / "luks"
        header.write_bytes(b"")
        sh("truncate", "-s", f"{mebibytes + 4}M", header)
        quick = "--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000"
        layout = "--type=luks2", "--offset=8192", "--sector-size=512", "--disable-locks"
        sh(
            "cryptsetup",
            "luksFormat",
            "-q",
            *quick,
            *layout,
            header,
            "-",
            input=passphrase.decode(),
        )
        self.run("rbd", "rm", image)
        self.run("rbd", "import", "--image-feature=layering", header, image)
