"""From a MachineProfile to the runtime's message for it. Pure."""

from iri.v1alpha1 import extension_pb2 as extension
from poollet.api.compute import Machine
from poollet.api.meta import Need
from poollet.api.profiles import PROFILE, MachineProfile, Probe


def profile_need(machine: Machine) -> Need | None:
    name = machine.metadata.annotations.get(PROFILE)
    return Need(MachineProfile, machine.neighbour(name)) if name else None


def misfit(profile: MachineProfile, machine: Machine) -> str:
    """Why the Machine can't have this profile, if so."""
    volumes = {volume.name for volume in machine.spec.volumes}
    cdroms = {cdrom.name for cdrom in profile.spec.cdroms}
    for name in profile.spec.boot_order:
        if (name in volumes) == (name in cdroms):
            return f'has "{name}" in its bootOrder, which must name one volume or one CD-ROM'
    return ""


def message_of(profile: MachineProfile) -> extension.Profile:
    spec = profile.spec
    probe = _probe(spec.readiness_probe) if spec.readiness_probe else None
    return extension.Profile(
        firmware=spec.firmware,
        secure_boot=spec.secure_boot,
        tpm=spec.tpm,
        screen=spec.screen,
        guest_agent=spec.guest_agent or (probe is not None and probe.kind == "guestAgent"),
        cdroms=[{"name": c.name, "image": "" if c.ejected else c.image} for c in spec.cdroms],
        boot_order=spec.boot_order,
        sata=spec.disk_bus == "sata",
        disk_buses={each.name: each.bus for each in spec.disks},
        e1000e=spec.nic_model == "e1000e",
        cpu_model=spec.cpu_model,
        probe=probe,
    )


def _probe(asked: Probe) -> extension.Probe:
    probe = extension.Probe(
        period_seconds=asked.period_seconds, failure_threshold=asked.failure_threshold
    )
    if asked.tcp:
        probe.kind = "tcp"
        probe.port = asked.tcp.port
    elif asked.http:
        probe.kind = "http"
        probe.port = asked.http.port
        probe.text = asked.http.path
    elif asked.serial:
        probe.kind = "serial"
        probe.text = asked.serial.text
    else:
        probe.kind = "guestAgent"
    return probe
