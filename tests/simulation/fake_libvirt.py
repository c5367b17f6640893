"""libvirt in memory, in the place of `libvirt.open`. A test holds it to the real one."""

import copy
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import libvirt

CAPABILITIES = """<capabilities><host><cpu><arch>x86_64</arch></cpu></host><guest>
<os_type>hvm</os_type><arch name='x86_64'><machine>q35</machine><domain type='qemu'/></arch>
</guest></capabilities>"""


class Failure(libvirt.libvirtError):
    def __init__(self, message, code=libvirt.VIR_ERR_OPERATION_INVALID):
        Exception.__init__(self, message)
        self.err = (code, libvirt.VIR_FROM_QEMU)


class FakeLibvirt:
    """`later` runs what a guest does in its own time. `witness` hears of what is done to one."""

    def __init__(self, effect, later, witness):
        self.effect, self.later, self.witness = effect, later, witness
        self.domains, self.secrets, self.connections = {}, {}, []
        self.away = self.dies_in_next_plug = False

    def open(self, _uri=None):
        if self.away:
            raise Failure("libvirtd is away")
        self.connections.append(Connection(self))
        return self.connections[-1]

    def die(self):
        self.away = True
        self.secrets.clear()
        for domain in self.domains.values():
            if domain.job:
                domain.job.lose_libvirtd()
        connections, self.connections = self.connections, []
        for connection in connections:
            connection.on_close()

    def announce(self, domain):
        for connection in self.connections:
            connection.on_event(connection, domain)


class Connection:
    def __init__(self, daemon):
        self.daemon = daemon
        self.on_close = self.on_event = lambda *_: None

    def __getattr__(self, name):
        """Calls whose effect is nothing to us, such as `close`."""
        return lambda *_: None

    def isAlive(self):
        return self in self.daemon.connections

    def registerCloseCallback(self, callback, _):
        self.on_close = callback

    def domainEventRegisterAny(self, _domain, _event, callback, _opaque):
        self.on_event = callback

    def getInfo(self):
        return ["x86_64", 65536, 64]

    def getLibVersion(self):
        return 11_003_000

    def getCapabilities(self):
        return CAPABILITIES

    def getDomainCapabilities(self, *_):
        models = "<mode name='custom'><model usable='yes'>qemu64</model></mode>"
        return f"<domainCapabilities><cpu>{models}</cpu></domainCapabilities>"

    def listAllDomains(self):
        return list(self.daemon.domains.values())

    def lookupByUUIDString(self, uuid):
        if uuid not in self.daemon.domains:
            raise Failure("no such domain", libvirt.VIR_ERR_NO_DOMAIN)
        self.daemon.domains[uuid].connect = lambda: self
        return self.daemon.domains[uuid]

    def defineXML(self, xml):
        self.daemon.effect("define")
        tree = ElementTree.fromstring(xml)
        domain = self.daemon.domains.setdefault(tree.findtext("uuid"), Domain(self.daemon))
        self.daemon.witness.defined(domain, tree)
        domain.config = tree
        self.daemon.announce(domain)

    def listAllSecrets(self):
        return list(self.daemon.secrets.values())

    def secretLookupByUUIDString(self, uuid):
        if uuid not in self.daemon.secrets:
            raise Failure("no such secret", libvirt.VIR_ERR_NO_SECRET)
        return self.daemon.secrets[uuid]

    def secretDefineXML(self, xml):
        self.daemon.effect("define a secret")
        uuid = ElementTree.fromstring(xml).findtext("uuid")
        return self.daemon.secrets.setdefault(uuid, Secret(self.daemon, uuid))


class Secret:
    def __init__(self, daemon, uuid):
        self.daemon, self.uuid, self.value = daemon, uuid, None

    def setValue(self, value):
        self.daemon.effect("set a secret")
        self.value = value

    def undefine(self):
        self.daemon.effect("undefine a secret")
        if not self.daemon.secrets.pop(self.uuid, None):
            raise Failure("no such secret", libvirt.VIR_ERR_NO_SECRET)


class Domain:
    def __init__(self, daemon):
        self.daemon, self.config, self.live = daemon, None, None
        self.lost = []  # devices that the guest has, and the XML lacks
        self.is_asleep = False
        self.paused_for = None  # libvirt's reason
        self.job = None  # a migration
        self._texts = {}
        self.overlays = {}  # by alias, the file of a snapshot that was made behind poollet's back

    def UUIDString(self):
        return self.config.findtext("uuid")

    def isActive(self):
        return self.live is not None

    def state(self):
        if self.paused_for:
            return libvirt.VIR_DOMAIN_PAUSED, self.paused_for
        if self.isActive() and self.is_asleep:
            return libvirt.VIR_DOMAIN_PMSUSPENDED, 0
        return (libvirt.VIR_DOMAIN_RUNNING if self.isActive() else libvirt.VIR_DOMAIN_SHUTOFF), 0

    def XMLDesc(self, flags=0):
        shown = self.config if flags or not self.isActive() else self.live
        # Writing XML is much of the simulation's time.
        content = tuple((each.tag, each.text, len(each), *each.items()) for each in shown.iter())
        if content not in self._texts:
            self._texts[content] = ElementTree.tostring(shown, encoding="unicode")
        return self._texts[content]

    def create(self):
        self.daemon.effect("start")
        if self.isActive():
            raise Failure("it is already running")
        for disk in self.config.findall("devices/disk"):
            self._open(disk)
        self.live, self.lost, self.is_asleep = copy.deepcopy(self.config), [], False
        self.daemon.witness.booted(self)
        self.daemon.announce(self)

    def resume(self):
        self._running("resume")
        if self.job:
            raise Failure("it has a job")
        self.run_on()

    def run_on(self):
        if self.paused_for:
            self.paused_for = None
            self.daemon.witness.resumed(self)
            self.daemon.announce(self)

    def jobInfo(self):
        return [libvirt.VIR_DOMAIN_JOB_UNBOUNDED if self.job else libvirt.VIR_DOMAIN_JOB_NONE]

    def jobStats(self):
        return {}

    def abortJob(self):
        self.daemon.effect("abort")
        if not self.job:
            raise Failure("no job is active")
        self.job.is_aborted = True

    def fall_asleep(self):
        self.is_asleep = True
        self.daemon.announce(self)

    def pMWakeup(self):
        self._running("wake")
        self.is_asleep = False
        self.daemon.announce(self)

    def snapshot(self):
        """As `virsh snapshot-create-as --disk-only` does. Like it, this announces nothing."""
        for disk in self.config.findall("devices/disk[@type='file']"):
            alias, base = disk.find("alias").get("name"), disk.find("source").get("file")
            if alias not in self.overlays and Path(base).exists():
                self.overlays[alias] = shutil.copy(base, f"{base}.snapshot")
                self._point(alias, self.overlays[alias])

    def merge_snapshots(self):
        for alias, overlay in self.overlays.items():
            self._point(alias, shutil.move(overlay, overlay.removesuffix(".snapshot")))
        self.overlays = {}

    def _point(self, alias, file):
        for tree in (self.config, self.live):
            path = f"devices/disk/alias[@name='{alias}']/../source"
            for source in () if tree is None else tree.findall(path):
                source.set("file", file)

    def shutdownFlags(self, _how):
        live = self._running("shut down")
        self.daemon.witness.stopped(self)
        self.daemon.later(lambda: self.live is live and not self.paused_for and self.end())

    def destroy(self):
        self._running("destroy")
        self.daemon.witness.stopped(self)
        self.end()

    def lose_qemu(self):
        self.live, self.lost, self.paused_for, self.job = None, [], None, None

    def end(self):
        self.lose_qemu()
        self.daemon.announce(self)

    def undefineFlags(self, _flags):
        self.daemon.effect("undefine")
        del self.daemon.domains[self.UUIDString()]
        self.daemon.announce(self)

    def attachDeviceFlags(self, xml, _flags):
        devices, new = self._running("attach").find("devices"), ElementTree.fromstring(xml)
        for part in ("alias", "target", "address"):
            if new.find(part) is not None and new.find(part).attrib in [
                e.attrib for each in (*devices, *self.lost) for e in each.findall(part)
            ]:
                raise Failure(f"its {part} is taken")
        self._open(new)
        if self.daemon.dies_in_next_plug:
            self.daemon.dies_in_next_plug = False
            self.lost.append(new)
            self.daemon.die()
            raise Failure("end of file")
        devices.append(new)

    def monitor(self, request, _flags):
        command, arguments = json.loads(request).values()
        if not (devices := self.guests_devices()):
            raise Failure("it is not running")
        by_alias = {alias.get("name"): each for each in devices for alias in each.findall("alias")}
        if command == "device_del":
            self._let_go_later(self.lost, by_alias[arguments["id"]])
        names = by_alias if arguments.get("path") == "/machine/peripheral" else ()
        return json.dumps({"return": [{"name": name} for name in names]})

    def guests_devices(self):
        return [*self.live.find("devices"), *self.lost] if self.isActive() else []

    def detachDeviceAlias(self, alias, flags):
        if flags == libvirt.VIR_DOMAIN_AFFECT_CONFIG:
            self.daemon.effect("drop a device")
            assert alias not in self.overlays, "a snapshot's writes were lost"
            devices = self.config.find("devices")
            devices.remove(devices.find(f"*/alias[@name='{alias}']/.."))
            return
        devices = self._running("detach").find("devices")
        if (device := devices.find(f"*/alias[@name='{alias}']/..")) is None:
            raise Failure("no such device")
        self._let_go_later(devices, device)

    def _let_go_later(self, devices, device):
        self.daemon.witness.detached(self, device.find("alias").get("name"))

        def let_go():
            if device in list(devices):
                devices.remove(device)
                self.daemon.announce(self)

        self.daemon.later(let_go)

    def blockInfo(self, target):
        return [self._file(target).stat().st_size]

    def blockResize(self, target, size, _flags):
        self._running("resize")
        with self._file(target).open("r+b") as file:
            file.truncate(size)

    def _file(self, target):
        if not self.isActive():
            raise Failure("it is not running")
        return Path(self.live.find(f"devices/disk/target[@dev='{target}']/../source").get("file"))

    def _running(self, what):
        self.daemon.effect(what)
        if not self.isActive():
            raise Failure("it is not running")
        return self.live

    def _open(self, device):
        for secret in device.iter("secret"):
            if not getattr(self.daemon.secrets.get(secret.get("uuid")), "value", None):
                raise Failure("no such secret")
        if device.get("type") == "file" and not Path(device.find("source").get("file")).exists():
            raise Failure("no such file")
        if device.tag == "disk":
            self.daemon.witness.opened(self, device)
