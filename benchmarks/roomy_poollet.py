"""`poollet`, on a libvirt test driver that passes for a large x86-64 host."""

import libvirt

from poollet.cli import main
from poollet.runtime.model.hardware import Firmware
from poollet.runtime.reconcile import domain_steps
from tests.simulation.fake_libvirt import CAPABILITIES

libvirt.virConnect.getInfo = lambda _: ["x86_64", 1 << 20, 1024]
libvirt.virConnect.getCapabilities = lambda _: CAPABILITIES.replace("'qemu'", "'test'")
libvirt.virConnect.getDomainCapabilities = lambda *_: "<domainCapabilities/>"
_define = libvirt.virConnect.defineXML
libvirt.virConnect.defineXML = lambda self, xml: _define(self, xml.replace("x86_64", "i686"))
domain_steps.find_firmware = lambda *_: Firmware("/code.fd", "/variables.fd")

if __name__ == "__main__":
    main()
