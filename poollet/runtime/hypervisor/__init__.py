"""The only package that speaks to libvirt."""

from poollet.runtime.hypervisor.errors import Declined, LibvirtFailure
from poollet.runtime.hypervisor.guest import Guest
from poollet.runtime.hypervisor.libvirtd import Hypervisor
from poollet.runtime.hypervisor.serial_port import SerialPort

__all__ = ["Declined", "Guest", "Hypervisor", "LibvirtFailure", "SerialPort"]
