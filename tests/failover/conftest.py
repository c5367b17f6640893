import contextlib
import functools
import json
import re

import pytest
import requests

from tests.lab import bmc
from tests.lab.base import eventually, scratch_folder
from tests.lab.ceph import Ceph
from tests.lab.cluster import Refusal
from tests.lab.images import uefi_disk
from tests.lab.rack import rack
from tests.lab.sites import OURS
from tests.lab.virt import Guest

# Each record is synced. It says which boot wrote it, and is in the place of its number.
_WRITER = (
    "(b=$(cut -c1-8 /proc/sys/kernel/random/boot_id); n={last}; while :; do n=$((n+1)); "
    "echo $n $b | dd of={disk} seek=$n conv=fsync,sync,notrunc 2>/dev/null && echo synced $n; "
    "sleep {rest}; done >/dev/console) & true"
)


class Room:
    """Three members with a power switch each, and Ceph."""

    def __init__(self, hosts, stack):
        self.hosts, self.folder, self.operator = hosts, hosts.folder, hosts.operator
        self.ceph = stack.enter_context(Ceph(self.folder / "ceph", OURS).started())
        self.powers = {}
        for site in hosts.sites:
            power = self.powers[site] = bmc.Power(
                lambda site=site: site not in hosts.off, functools.partial(hosts.power_off, site)
            )
            emulator = bmc.ipmi(OURS, power)
            if site is hosts.sites[0]:
                emulator = bmc.redfish(self.folder, OURS, power)
            bmc.power_switch(hosts.api, site.pool, stack.enter_context(emulator))
        api = hosts.api
        api.put("MachineClass", "tiny", capabilities={"cpu": 1, "memory": "160Mi"})

    @functools.cached_property
    def boot_disk(self):
        return uefi_disk(self.folder)

    def machine(self, name, site, *, failover="true", volumes=None, annotations=None):
        """By default it boots from Ceph, and its second disk is there too."""
        api = self.hosts.api
        if not volumes:
            root = self.ceph.volume(api, f"{name}-root", self.boot_disk.stat().st_size >> 20)
            self.ceph.run("rbd", "rm", image := self.ceph.last_image)
            self.ceph.run("rbd", "import", "--image-feature=layering", self.boot_disk, image)
            volumes = [root, self.ceph.volume(api, f"{name}-data")]
        spec = {"machineClassRef": {"name": "tiny"}, "machinePoolRef": {"name": site.pool}}
        notes = {"poollet.dev/failover": failover, **(annotations or {})}
        api.put("Machine", name, {"annotations": notes}, spec=spec | {"volumes": volumes})
        return self.guest(name).await_boot()

    def site_of(self, name):
        machine = self.hosts.api.get("Machine", name)
        return self.hosts.site(machine["spec"]["machinePoolRef"]["name"])

    def guest(self, name):
        vm = self.hosts.api.await_state(name, "Running")["machineID"].rpartition("/")[2]
        return Guest(self.site_of(name).virt, vm)

    def await_elsewhere(self, name, site):
        eventually(lambda: self.site_of(name) is not site, 180, every=0.3)

        def runs():
            machine = self.hosts.api.get("Machine", name)
            return machine["status"]["state"] == "Running" and "Moving" not in str(
                machine["status"]
            )

        eventually(runs, every=0.3)
        return self.guest(name)

    def drill(self, site):
        done = self.operator.attempt("drill", site.pool, "-ojson")
        assert done.stdout, done.stderr
        answer = json.loads(done.stdout)
        assert done.returncode == (answer["phase"] == "Failed")
        return answer

    def bring_back(self, *sites):
        self.hosts.power_on(*sites)
        self.hosts.await_health()
        for site in sites:
            eventually(
                lambda site=site: (
                    self.hosts.api.get("MachinePool", site.pool)["status"]["state"] == "Ready"
                )
            )
            self.operator("uncordon", site.pool)

    def settle(self):
        """Switches on whatever is off, also by an order that was under way when a fault ended."""
        hosts = self.hosts

        def is_settled():
            hosts.power_on(*hosts.off)
            for pool in hosts.api.list("MachinePool"):
                assert pool["status"]["state"] == "Ready"
                if pool["spec"].get("taints"):
                    hosts.api.patch("MachinePool", pool["metadata"]["name"], spec={"taints": None})
            return hosts.are_all_ready() and not hosts.off

        def despite_faults():
            with contextlib.suppress(requests.RequestException, Refusal):
                return is_settled()

        eventually(despite_faults, 300, every=0.5)

    @staticmethod
    def start_writing(guest, device="odb", last=0, rest=0.2):
        guest.run(_WRITER.format(disk=guest.disk(device), last=last, rest=rest))
        eventually(lambda: f"synced {last + 2}" in guest.serial_log)

    @staticmethod
    def last_synced(serial_log):
        return max(map(int, re.findall(r"synced (\d+)\s", serial_log)))

    @staticmethod
    def records_in(guest, device="odb"):
        """The boot that wrote each, which must be all from the first on."""
        disk = guest.disk(device)
        lines = guest.run(f"dd if={disk} bs=64k count=64 2>/dev/null | tr -d '\\0'").splitlines()
        assert [int(line.split()[0]) for line in lines] == list(range(1, len(lines) + 1))
        return [line.split()[1] for line in lines]


@pytest.fixture(scope="module")
def room(request):
    flags = getattr(request.module, "FLAGS", {})
    with (
        scratch_folder() as folder,
        rack(folder, **flags) as hosts,
        contextlib.ExitStack() as stack,
    ):
        yield Room(hosts.complete(), stack)
