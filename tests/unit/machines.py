"""API objects for the tables of the agent's pure functions."""

import msgspec

from poollet import AgentOptions
from poollet.agent.machine.desired.resolve import resolve
from poollet.api.compute import Machine
from poollet.api.meta import Need

OPTIONS = AgentOptions(pool_name="pool")
OURS = {"name": "web", "uid": "web-uid"}


def made(kind, name, metadata=None, **content):
    metadata = {"namespace": "prod", "name": name, "uid": f"{name}-uid"} | (metadata or {})
    return msgspec.convert({"metadata": metadata, **content}, kind)


def machine(status=None, generation=1, **spec):
    spec |= {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": "pool"}}
    return made(Machine, "web", {"generation": generation}, spec=spec, status=status or {})


def resolved(machine, *objects, vm=None):
    inputs = {Need(type(each), each.key): each for each in objects}
    return resolve(machine, inputs, vm, OPTIONS)
