from poollet.agent.machine.desired.profile import message_of, misfit
from poollet.api.profiles import MachineProfile
from tests.unit.machines import machine, made


def profile(**spec):
    return made(MachineProfile, "profile", spec=spec)


def test_a_probe_by_the_agent_brings_its_channel_and_an_ejected_drive_is_empty():
    cdrom = {"name": "cd", "image": "iso", "ejected": True}
    message = message_of(profile(readinessProbe={"guestAgent": {}}, cdroms=[cdrom]))
    assert message.guest_agent
    assert [(each.name, each.image) for each in message.cdroms] == [("cd", "")]


def test_a_boot_order_names_only_what_the_machine_has():
    web = machine(volumes=[{"name": "root", "emptyDisk": {}}])
    assert not misfit(profile(bootOrder=["root"]), web)
    assert '"data"' in misfit(profile(bootOrder=["root", "data"]), web)
