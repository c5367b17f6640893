"""The only package that speaks to libvirt."""

from iri.runtime.hypervisor.errors import Declined, LibvirtFailure
from iri.runtime.hypervisor.guest import Guest
from iri.runtime.hypervisor.host import Hypervisor
from iri.runtime.hypervisor.serial_port import SerialPort

__all__ = ["Declined", "Guest", "Hypervisor", "LibvirtFailure", "SerialPort"]
