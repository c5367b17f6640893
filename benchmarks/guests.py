"""What a guest's user sees: its first answer, and the memory that it gives back."""

import contextlib
import random
import time
import uuid

from benchmarks.contenders import AGENTS, Agent, Floor
from benchmarks.lab import ROUNDS
from benchmarks.results import FLOOR, OURS, PAIR, Row
from poollet.demo.tiny_guest import GREETING
from tests.lab.base import eventually, sh

# The least with which this image boots. Its disk is on the root bus, so it has no root port.
_LEANEST = """
<domain type='qemu'><name>{name}</name><uuid>{name}</uuid><memory unit='MiB'>{size}</memory>
<os firmware='efi'><type machine='q35'>hvm</type><nvram>{own}.nvram</nvram>
<firmware><feature enabled='no' name='secure-boot'/></firmware></os><features><acpi/></features>
<devices><controller type='pci' index='0' model='pcie-root'/>
<controller type='usb' model='none'/><memballoon model='none'/>
<disk type='file'><driver type='qcow2'/><source file='{own}.qcow2'/><target dev='vda'/>
<boot order='1'/><address type='pci' bus='0' slot='16'/></disk>
<serial type='pty'><log file='{own}.log'/></serial></devices></domain>
"""


def first_answer(lab):
    answer = Row("create to the guest's first answer, by UEFI")
    roomy = Row("the same with 1 GiB, and so with headroom to grow")
    lab.common_cluster.api.put("MachineClass", "roomy", capabilities={"cpu": 1, "memory": "1Gi"})
    image = lab.registry.push("uefi", {"rootfs": lab.uefi_disk})
    with contextlib.ExitStack() as stack:
        agents = [Agent(lab, name, stack) for name in AGENTS]
        models = [agent.create(Row(""), "warm", image) for agent in agents]
        for model in models:
            model.domain.suspend()
        floor = Floor(lab, models[0], stack)
        for number in range(ROUNDS):
            for each in random.sample([floor, *agents], len(agents) + 1):
                time.sleep(random.uniform(0, 5) * (each.name == PAIR))
                if each is floor:
                    _boot_the_leanest(floor, answer, 160)
                    _boot_the_leanest(floor, roomy, 1024)
                else:
                    _boot_by(each, f"web-{number}", image, answer)
                if each.name == OURS:
                    _boot_by(each, f"roomy-{number}", image, roomy, size="roomy")
    return answer, roomy


def _boot_the_leanest(floor, row, mebibytes):
    own = floor.folder / str(uuid.uuid4())
    sh("qemu-img", "create", "-qfqcow2", "-b", floor.folder / "base", "-Fraw", f"{own}.qcow2")
    xml = _LEANEST.format(name=own.name, own=own, size=mebibytes)
    with row.timing(FLOOR):
        domain = floor.virt.connection.createXML(xml)
        eventually(lambda: GREETING.encode() in own.with_suffix(".log").read_bytes(), every=0.02)
    domain.destroy()


def _boot_by(agent, name, image, row, **more):
    """By the console, since the pair keeps no log. A guest starts before its status says so."""
    known = set(agent.virt.domain_ids())

    def new_domain():
        for each in agent.virt.connection.listAllDomains(1):
            if each.UUIDString() not in known and "/dev/pts/" in each.XMLDesc():
                return each
        return None

    with row.timing(agent.name):
        agent.host.machine(name, image=image, **more)
        domain = eventually(new_domain, every=0.1)
        stream = agent.virt.connection.newStream()
        domain.openConsole(None, stream)
        said = b""
        while GREETING.encode() not in said:
            said += stream.recv(4096)
    stream.abort()
    agent.api.await_state(name, "Running")
    if agent.name == OURS:  # many rounds would fill the host
        agent.api.delete("Machine", name)
        agent.api.await_gone("Machine", name)
    else:  # the pair takes minutes to delete one
        domain.suspend()


def idle_memory(lab):
    api, host = lab.cluster.api, lab.host().start()
    api.put("MachineClass", "roomy", capabilities={"cpu": 1, "memory": "1280Mi"})
    host.machine("idle", size="roomy")
    guest = host.guest("idle").await_boot()
    guest.run("mount -t tmpfs -o size=1100M none /mnt")
    guest.run("dd if=/dev/zero of=/mnt/full bs=1M count=1024", timeout=300)
    full = Row("QEMU's memory (RSS) while its guest uses 1 GiB", "MiB")
    full.add(guest.qemu.memory_info().rss / 2**20)
    guest.run("rm /mnt/full")
    time.sleep(40)
    return full, Row("40 s after that is freed", "MiB").add(guest.qemu.memory_info().rss / 2**20)
