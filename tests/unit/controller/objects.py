"""Pools and fleets for the tables of the controller's pure functions."""

import datetime

from poollet.api.compute import Machine, MachinePool
from poollet.controller.framework.capacity import Ledger
from tests.unit.machines import made

NOW = datetime.datetime(2027, 1, 1, tzinfo=datetime.UTC)
READY = {"type": "Ready", "status": "True", "lastTransitionTime": NOW.isoformat()}
TINY = {"machineClassRef": {"name": "tiny"}}


def ledger(name, fitting=1, labels=None, **spec):
    annotations = {"poollet.dev/max-migrations": "1"}
    metadata = {"namespace": "", "labels": labels or {}, "annotations": annotations}
    status = {"conditions": [READY], "allocatable": {"class/machine.tiny": fitting}}
    pool = made(MachinePool, name, metadata, spec=spec, status=status)
    return Ledger(pool, pool)


def running(name, pool="a", metadata=None, **spec):
    spec |= TINY | {"machinePoolRef": {"name": pool}}
    status = {"state": "Running", "machineID": f"poollet://{name}", "conditions": [READY]}
    return made(Machine, name, metadata, spec=spec, status=status)
