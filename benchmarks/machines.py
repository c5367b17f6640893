"""A Machine's life, and many at once, on each contender in turn."""

import contextlib
import random
import time

import psutil

from benchmarks.contenders import AGENTS, Agent, Floor
from benchmarks.lab import ROUNDS, cpu_percent, cpu_seconds, halt_new_guests, mebibytes
from benchmarks.results import FLOOR, PAIR, Row
from tests.lab.base import eventually, side_by_side

MANY = 50
REST = 30
_CONTROL_PLANE = ("etcd", "kube-apiserver", "ironcore-api")


def life(lab):
    rows = (
        create := Row("create to Running, image cached"),
        writes := Row("API writes for that, events included", "writes"),
        disk := Row("patch to Attached, a disk"),
        nic := Row("patch to Attached, an `isolated` NIC"),
        api_alone := Row("the API's own share of a hot-plug"),
        killed := Row("QEMU killed to the status showing it"),
        delete := Row("delete to gone"),
    )
    image = lab.registry.push("uefi", {"rootfs": lab.uefi_disk})
    with contextlib.ExitStack() as stack:
        agents = [Agent(lab, name, stack) for name in AGENTS]
        models = [_paused(agent.create(Row(""), "warm", image)) for agent in agents]
        contenders, put_off = [Floor(lab, models[0], stack), *agents], []

        def in_turns():
            for each in random.sample(contenders, len(contenders)):
                # A poller must be met anywhere in its period.
                time.sleep(random.uniform(0.2, 0.5) + random.uniform(0, 5) * (each.name == PAIR))
                yield each

        for name in (f"web-{number}" for number in range(ROUNDS)):
            guests = {}
            for each in in_turns():
                before = _writes(each)
                guests[each] = each.create(create, name, image)
                if each.name != FLOOR:
                    time.sleep(0.5)  # events follow the status
                    writes.add(_writes(each) - before, each.name)
                _paused(guests[each])
            for guest in guests.values():
                guest.domain.resume()
            for guest in guests.values():
                guest.await_boot()
            for agent in agents:
                with contextlib.suppress(AssertionError):  # the pair may miss that a guest resumed
                    eventually(lambda a=agent, n=name: a.api.status(n)["state"] == "Running", 6)
            for each in in_turns():
                each.plug_disk(disk, name, guests[each])
            for each in in_turns():
                each.plug_nic(nic, name, guests[each])
            agents[0].ask_and_answer(api_alone, f"unbound-{name}")
            for each in in_turns():
                if each.name == PAIR:  # it takes minutes, in which its guest would slow the others
                    put_off.append((each, name, _paused(guests[each])))
                else:
                    each.delete(delete, name, guests[each])

        for each in contenders:
            halt_new_guests(each.virt)
            guest = each.create(Row(""), "doomed", image)
            for _ in range(3):
                time.sleep(0.5)
                each.kill(killed, "doomed", guest)
                if each.name == FLOOR:
                    guest = each.create(Row(""), "doomed", image)
                else:
                    eventually(lambda guest=guest: guest.qemu)
                    each.api.await_state("doomed", "Running")

        def delete_at_last(pair, name, guest):
            guest.domain.resume()
            pair.delete(delete, name, guest)

        side_by_side(lambda job: delete_at_last(*job), put_off[:3])
    return rows


def many(lab):
    """Each contender has the machine to itself."""
    burst = Row(f"{MANY} at once, until all are Running")
    agent_cpu = Row("the agent's CPU for each of them")
    api_cpu = Row("the control plane's CPU for each")
    rest = {
        count: [Row(f"{what} at rest, {count} VMs", unit) for what, unit in _AT_REST.items()]
        for count in (0, MANY)
    }
    image = lab.registry.push("uefi", {"rootfs": lab.uefi_disk})
    for name in AGENTS * 3:
        with contextlib.ExitStack() as stack:
            agent, is_first = Agent(lab, name, stack), name not in burst.samples
            if is_first:
                _rest(agent, *rest[0])
            halt_new_guests(agent.virt)
            model = agent.create(Row(""), "warm", image)
            if name == AGENTS[0]:
                with contextlib.ExitStack() as briefly:
                    halt_new_guests((floor := Floor(lab, model, briefly)).virt)
                    floor.create_many(burst, MANY, image)
            with _cpu_each(agent_cpu, name, agent.pids), _cpu_each(api_cpu, name, _api()):
                agent.create_many(burst, MANY, image)
            if is_first:
                _rest(agent, *rest[MANY])
    return burst, agent_cpu, api_cpu, *rest[0], *rest[MANY]


_AT_REST = {"memory (PSS)": "MiB", "CPU": "%", "API writes, the Lease aside,": "writes"}


@contextlib.contextmanager
def _cpu_each(row, name, pids):
    before = cpu_seconds(*pids)
    yield
    row.add((cpu_seconds(*pids) - before) * 1000 / MANY, name)


def _api():
    """etcd, kube-apiserver, and IronCore's own if that takes part."""
    children = psutil.Process().children(recursive=True)
    return [each.pid for each in children if each.name().startswith(_CONTROL_PLANE)]


def _rest(agent, memory, cpu, writes):
    time.sleep(8)
    before = len(agent.host.cluster.writes_of(agent.host.pool))
    cpu.add(cpu_percent(*agent.pids, seconds=REST), agent.name)
    memory.add(mebibytes(*agent.pids), agent.name)
    writes.add(len(agent.host.cluster.writes_of(agent.host.pool)) - before, agent.name)


def _writes(contender):
    if contender.name == FLOOR:
        return 0
    made = contender.host.cluster.writes_of(contender.host.pool)
    return sum(resource in ("machines", "events") for _, resource, _ in made)


def _paused(guest):
    """Emulated, a booting guest takes a whole core."""
    guest.domain.suspend()
    return guest
