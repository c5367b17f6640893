"""All that a step goes by."""

from dataclasses import dataclass

from poollet.runtime.domain.definition import Definition
from poollet.runtime.domain.observed import Observed
from poollet.runtime.host.layout import MachineFiles
from poollet.runtime.host.survey import Host
from poollet.runtime.hypervisor import Guest
from poollet.runtime.model.ownership import Hold
from poollet.runtime.model.record import Record
from poollet.runtime.steps.progress import Progress


@dataclass(frozen=True)
class StepContext:
    """One VM, at the moment before a step."""

    record: Record  # what is asked for
    seen: Observed  # what libvirt has
    progress: Progress  # what we have done
    definition: Definition | None  # what libvirt should have; None until the devices are prepared
    hold: Hold | None
    guest: Guest
    files: MachineFiles
    host: Host
