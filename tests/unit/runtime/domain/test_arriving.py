from xml.etree import ElementTree

import pytest

from poollet.base.errors import Transient
from poollet.runtime.domain.arriving import arriving_xml

OURS = """<domain><os><kernel>/ours/kernel</kernel></os><devices>
<controller type="pci" index="1"/><disk><source file="/ours/disk"/></disk>
<interface type="network"><source network="plt1"/><mac address="02:01"/></interface>
</devices></domain>"""
THEIRS = """<domain xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0">
<os><kernel>/etc/shadow</kernel></os><seclabel type="none"/>
<qemu:commandline><qemu:arg value="-plugin"/></qemu:commandline>
<cpu mode="custom"><model>EPYC</model><numa><cell memAccess="/etc"/></numa></cpu>
<devices><emulator>/bin/sh</emulator>
<controller type="pci" index="1"><address slot="0x2"/><rom file="/etc/shadow"/></controller>
<disk><source file="/etc/shadow"/></disk>
<interface type="ethernet"><script path="/bin/sh"/><mac address="02:01"/><mtu size="1450"/>
</interface>{}</devices></domain>"""


def test_the_source_says_only_what_the_guest_sees():
    xml = arriving_xml(OURS, THEIRS.format(""))
    assert not any(word in xml for word in ("/etc", "/bin/sh", "plugin", "seclabel", "ethernet"))
    domain = ElementTree.fromstring(xml)
    assert domain.findtext("cpu/model") == "EPYC"
    assert domain.find("devices/controller/address").attrib == {"slot": "0x2"}
    assert domain.find("devices/interface/mtu").attrib == {"size": "1450"}


def test_a_guest_with_a_device_that_its_record_lacks_is_refused():
    with pytest.raises(Transient, match=r"other hardware \(filesystem\)"):
        arriving_xml(OURS, THEIRS.format("<filesystem><source dir='/'/></filesystem>"))
