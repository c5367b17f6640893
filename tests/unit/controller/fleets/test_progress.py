import datetime

from msgspec.structs import replace

from poollet.api.fleets import MachineDeployment, MachineSet
from poollet.controller.fleets.progress import status_of
from tests.lab.controller import fleet
from tests.unit.controller.objects import NOW
from tests.unit.machines import made


def test_a_rollout_misses_its_deadline_only_while_it_stands_still():
    def after(seconds, available):
        counts = {"replicas": 2, "availableReplicas": available}
        current = made(MachineSet, "new", spec=fleet(2), status=counts)
        return status_of(web, current, [], "", NOW + datetime.timedelta(seconds=seconds))[0]

    web = made(MachineDeployment, "web", spec=fleet(2, progressDeadlineSeconds=60))
    web = replace(web, status=after(0, 0))
    reasons = [after(61, available).conditions[0].reason for available in range(3)]
    assert reasons == ["ProgressDeadlineExceeded", "Rolling", "Complete"]
