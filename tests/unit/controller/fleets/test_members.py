from iri.keys import INHERITS_DISKS
from poollet.api.fleets import MachineGroup
from poollet.controller.fleets.members import devices_of, new_member
from tests.lab.controller import ephemeral_nic, fleet
from tests.unit.machines import made

TEMPLATE = {"networkInterfaces": [ephemeral_nic()], "volumes": [{"name": "data", "emptyDisk": {}}]}


def test_a_member_returns_to_its_disks_its_device_and_its_nic():
    status = {"members": [{"name": "db-0", "disksIn": "b"}], "devices": {"data": "odc"}}
    group = made(MachineGroup, "db", spec=fleet(1, machine=TEMPLATE), status=status)
    member = new_member(group, 0)
    assert (member.pool, member.metadata.annotations[INHERITS_DISKS]) == ("b", group.uid)
    assert member.spec.volumes[0].device == "odc"
    (nic,) = devices_of(group, 0)
    assert member.spec.network_interfaces[0].network_interface_ref.name == nic.name == "db-0-eth0"
