"""A running guest gets CPUs, memory and devices, and keeps them through a move and a restore."""

from tests.lab.base import eventually

SITES = 2
_BRING_ONLINE = (
    "cd /sys/devices/system; for each in cpu/cpu[1-9] memory/memory*; do "
    "echo 1 2>&- >$each/online; done; cd /"
)


def size_of(guest):
    kibibytes = int(guest.run("awk '/MemTotal/ {print $2}' /proc/meminfo"))
    return int(guest.run("nproc")), round(kibibytes / 2**19) / 2


def test_a_grown_guest_migrates_and_restores(cloud):
    operator, (first, second) = cloud.operator, cloud.sites
    cloud.api.put("MachineClass", "roomy", capabilities={"cpu": 1, "memory": "1Gi"})
    web = cloud.writer("web", first, machineClassRef={"name": "roomy"})

    def reason():
        conditions = cloud.api.status("web")["conditions"]
        return next(each["reason"] for each in conditions if each["type"] == "HardwareApplied")

    # A recent Linux leaves no room for more CPUs where it is emulated.
    cpus = 1 if web.guest.run("cat /sys/devices/system/cpu/possible") == "0" else 2
    web.guest.run("echo offline >/sys/devices/system/memory/auto_online_blocks")
    new = "its new CPUs and memory" if cpus == 2 else "its new memory"
    said = operator("resize", "web", f"--cpus={cpus}", "--memory=1536Mi")
    assert f"is not seen to use {new}" in said
    assert (size_of(web.guest), reason()) == ((1, 1), "NotTaken")
    operator("migrate", "web")
    second.restart()
    assert f"the guest to use {new}" in operator("show", "web")
    assert reason() == "NotTaken"
    web.guest.run(f"echo online >/sys/devices/system/memory/auto_online_blocks; {_BRING_ONLINE}")
    eventually(lambda: reason() == "Applied")
    assert "web is resized" in operator("resize", "web", "--memory=2Gi")
    assert size_of(web.guest) == (cpus, 2)
    operator("snapshot", "create", "web", "grown")
    operator("disk", "add", "web", "late", "--size=1Mi")
    assert web.guest.disk("odc")

    operator("migrate", "web")
    web.assert_only_on(first)
    web.assert_unharmed()
    assert size_of(web.guest) == (cpus, 2)
    operator("disk", "remove", "web", "late", "--yes")
    said = operator("resize", "web", "--memory=1536Mi")
    assert "at its next start: memory (a running guest can't shrink)" in said
    assert (size_of(web.guest), reason()) == ((cpus, 2), "RestartRequired")

    operator("snapshot", "restore", "web", "grown", "--yes")
    assert size_of(web.await_boot(2).guest) == (cpus, 2)
    assert web.guest.xml.find("devices/memory") is None
