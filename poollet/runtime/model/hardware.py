"""A VM's hardware, apart from its volumes and NICs. Field names are the stored format."""

from collections.abc import Iterable

from msgspec import Struct

from poollet.runtime.model.profile import Platform


class Firmware(Struct, frozen=True):
    """UEFI firmware, as the paths of its two flash images on the host."""

    code: str
    variables: str  # the template of a machine's own variable store
    format: str = "raw"


class Hardware(Struct, frozen=True):
    """What the VM is built of. It changes only by `NextHardware`, while the VM is off."""

    cpus: int
    memory: int
    machine_type: str
    gpus: tuple[str, ...] = ()  # PCI addresses on the host; they take the first ports
    hugepages: bool = False
    guest_agent: bool = False
    foreign_ports: tuple[int, ...] = ()  # root ports that libvirt-provider filled otherwise
    gpu_functions: tuple[str, ...] = ()  # the other PCI functions of its GPUs, such as their sound
    firmware: Firmware | None = None  # recorded once it is known, so that no upgrade changes it
    platform: Platform = Platform()

    @property
    def has_guest_agent(self) -> bool:
        return self.guest_agent or self.platform.guest_agent


class NextHardware(Struct, frozen=True):
    """The part of the hardware that can change, as the VM is to have it from its next start on."""

    cpus: int
    memory: int
    platform: Platform


class EfiVar(Struct, frozen=True):
    """A UEFI variable that the guest has from its first boot on."""

    name: str
    uuid: str
    value: str


def functions_of(gpu: str, functions: Iterable[str]) -> list[str]:
    """Those of the PCI addresses that belong to this GPU."""
    return [each for each in functions if pci_slot(each) == pci_slot(gpu)]


def pci_slot(address: str) -> str:
    return address.rpartition(".")[0]
