from poollet.api.operations.migrations import MachineMigration
from poollet.api.operations.restores import MachineRestore
from poollet.controller.migrations.admission import Never, NotNow, View, target_for
from poollet.controller.scheduling.placement import Needs
from tests.unit.controller.objects import ledger, running
from tests.unit.machines import made

WEB = {"machineRef": {"name": "web"}}


def target(under_way=(), restores=(), **spec):
    view = View({"a": ledger("a"), "b": ledger("b")}, under_way, Needs({}), restores)
    return target_for(made(MachineMigration, "m", spec=WEB | spec), running("web"), view)


def test_it_waits_for_a_restore_and_for_a_busy_pool():
    assert target() == "b"
    assert isinstance(target(restores=[made(MachineRestore, "r", spec=WEB)]), NotNow)
    other = made(MachineMigration, "o", spec=WEB, status={"sourcePool": "c", "targetPool": "b"})
    assert target([other]) == NotNow("it waits for other migrations of pool b")


def test_what_no_wait_would_mend_is_refused():
    assert target(machinePoolRef={"name": "a"}) == Never("web is in pool a already")
    assert target(fromPool="b") == Never("web is not in pool b")
    assert isinstance(target(avoidedPools=["b"]), Never)
