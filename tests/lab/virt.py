"""A private libvirt, and the guests in it."""

import contextlib
import os
import re
import select
import time
import tty
from pathlib import Path
from xml.etree import ElementTree

import libvirt
import psutil

from poollet.demo.private_libvirt import PrivateLibvirt
from poollet.demo.tiny_guest import GREETING
from tests.lab.base import entered, eventually, sh, unique

libvirt.registerErrorHandler(lambda *_: None, None)

_UNASKED = re.compile(r"eth\d+ has address \S+\r\n")  # the DHCP client speaks at any time


def name_of(process):
    """Empty for one that has just ended."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.name()
    return ""


class Virt(PrivateLibvirt):
    def __init__(self, folder):
        # The tests have a network namespace of their own, which it shares.
        super().__init__(folder, own_network=False)
        self._connection = None

    @contextlib.contextmanager
    def started(self):
        with entered(self.running):
            self.connection.getCapabilities()
            yield self

    @property
    def connection(self):
        def works():
            with contextlib.suppress(libvirt.libvirtError):
                self._connection = self._connection or libvirt.open(self.uri)
                return self._connection.getLibVersion()
            self._connection = None
            return False

        eventually(works)
        return self._connection

    def domain_ids(self):
        return sorted(each.UUIDString() for each in self.connection.listAllDomains())

    def filtered_taps(self):
        return [each.portDev() for each in self.connection.listAllNWFilterBindings()]

    def processes(self):
        return psutil.Process(self.daemon.process.pid).children(recursive=True)

    def libvirtd(self):
        return next(each for each in self.processes() if name_of(each) == "libvirtd")

    def log_daemon(self):
        """Unlike libvirtd, it is never killed, so it serves to enter libvirt's namespaces."""
        return next(each for each in self.processes() if name_of(each) == "virtlogd")

    def clear(self):
        """A killed agent's last call may still be making or removing one of them."""

        def is_clear():
            with contextlib.suppress(libvirt.libvirtError):
                for each in connection.listAllDomains():
                    with contextlib.suppress(libvirt.libvirtError):
                        each.destroy()
                    with contextlib.suppress(libvirt.libvirtError):
                        each.undefineFlags(libvirt.VIR_DOMAIN_UNDEFINE_NVRAM)
                for each in connection.listAllNetworks():
                    each.destroy()
                for each in connection.listAllNWFilterBindings():
                    each.delete()
                for each in connection.listAllSecrets() + connection.listAllNWFilters():
                    each.undefine()
                return True

        connection = self.connection
        eventually(is_clear)
        sh("nft", "table inet poollet-guests; delete table inet poollet-guests")


class Guest:
    def __init__(self, virt, machine_id):
        self.virt, self.id = virt, machine_id

    @property
    def domain(self):
        return self.virt.connection.lookupByUUIDString(self.id)

    @property
    def xml(self):
        return ElementTree.fromstring(self.domain.XMLDesc())

    @property
    def qemu(self):
        for each in self.virt.processes():
            with contextlib.suppress(psutil.Error):
                if self.id in each.cmdline():
                    return each
        return None

    @property
    def serial_log(self):
        path = Path(self.xml.find("devices/serial/log").get("file"))
        with_rotated = sorted(path.parent.glob(f"{path.name}*"), reverse=True)
        return "".join(each.read_text(errors="replace") for each in with_rotated)

    def await_boot(self, count=1):
        eventually(lambda: self.serial_log.count(GREETING) >= count, timeout=120, every=0.1)
        return self

    def run(self, command, timeout=60):
        """Types at the guest's serial port, and gives what the command printed."""
        mark = unique("mark")
        pty = os.open(self.xml.find("devices/serial/source").get("path"), os.O_RDWR | os.O_NOCTTY)
        try:
            tty.setraw(pty)
            # QEMU drops output until it has noticed the reader.
            heard = bytearray()
            eventually(
                lambda: _answer(pty, heard, f'echo {mark}"-"up\n', f"{mark}-up", 0.5), every=0
            )
            typed = f'echo {mark}"-"a; {command}; echo {mark}"-"z\n'
            found = _answer(pty, heard, typed, rf"{mark}-a\r\n(.*){mark}-z", timeout)
        finally:
            os.close(pty)
        assert found, f"the guest did not finish {command!r}"
        return _UNASKED.sub("", found[1]).replace("\r", "").strip()

    def disks(self):
        """The device of each disk, by its serial, of which virtio shows 20 characters."""
        listing = self.run("for d in /sys/block/vd*; do echo $(cat $d/serial) ${d##*/}; done")
        pairs = (line.split() for line in listing.splitlines())
        return {pair[0]: f"/dev/{pair[1]}" for pair in pairs if len(pair) == 2}

    def disk(self, device):
        return eventually(lambda: [d for s, d in self.disks().items() if s.startswith(device)][0])  # noqa: RUF015

    def reaches(self, address, options=""):
        return self.run(f"ping -c1 -W2 {options} {address} >/dev/null 2>&1; echo $?") == "0"


def _answer(pty, heard, typed, pattern, timeout):
    os.write(pty, typed.encode())
    deadline = time.monotonic() + timeout
    while not (found := re.search(pattern, heard.decode(errors="replace"), re.DOTALL)):
        if not select.select([pty], [], [], max(0, deadline - time.monotonic()))[0]:
            return None
        heard += os.read(pty, 65536)
    return found
