"""What each VM's disks must hold, whatever is done to it."""

import base64
from collections import defaultdict

from tests.lab.invariants import Witness
from tests.simulation.fake_layers import chain_of, content_of


def _name_of(disk):
    return base64.urlsafe_b64decode(disk.find("alias").get("name")[10:] + "==").decode()


class DiskModel(Witness):
    """A guest writes each block to all its disks. A state is each disk's content, by its name."""

    def __init__(self, api):
        super().__init__(api)
        self.libvirts, self.ceph = [], None
        self.pasts = defaultdict(list)  # by VM, each state that it has had
        self.may_return_to = {}  # by a restore's name: its Machine's name, and the state
        self.replaced = {}  # by a restore's name, the state that it has replaced
        self.may_restart = self.may_go_back = False
        self._writes = 0

    def stopped(self, domain):
        """Whether a guest was restarted unasked shows at its boot."""

    def opened(self, domain, disk):
        pass

    def blocklisted(self, image):
        pass

    def ran(self, domain):
        self._writes += 1
        blocks = {str(self._writes % 23): self._writes}
        if domain.write(blocks):
            domain.memory = self._writes
            for source in domain.live.findall("devices/disk/source[@name]"):
                self.ceph.images[source.get("name")] = self.ceph.images[source.get("name")] | blocks
            past = self.pasts[domain.UUIDString()]
            names = map(_name_of, domain.live.findall("devices/disk"))
            past.append(past[-1] | {name: past[-1].get(name, {}) | blocks for name in names})

    def booted(self, domain):
        past, found = self.pasts[domain.UUIDString()], self.state_of(domain)
        name = domain.XMLDesc().partition('machine-name":"')[2].partition('"')[0]
        latest = past[-1] if past else {}
        for restore, (machine, state) in self.may_return_to.items():
            if machine == name and _agrees(found, latest | state) and not _agrees(found, latest):
                self.replaced[restore] = latest
                latest = latest | state  # also on a disk that is detached before the boot
                del self.may_return_to[restore]
                break
        else:
            self._expect(not past or self.may_restart, "a guest was restarted unasked")
            self._expect(past or name == "web", "a clone started without its disks")
            allowed = past if self.may_go_back else [latest]
            self._expect(any(_agrees(found, each) for each in allowed or [{}]), "writes were lost")
        past.append(latest | found)
        self.resumed(domain)

    def resumed(self, domain):
        copies = [each.domains.get(domain.UUIDString()) for each in self.libvirts]
        running = [each for each in copies if each and each.isActive() and not each.paused_for]
        self._expect(running == [domain], "two copies ran")
        self.check(domain)
        self.ran(domain)

    def check(self, domain):
        latest = self.pasts[domain.UUIDString()][-1]
        self._expect(_agrees(self.state_of(domain), latest), "writes were lost")

    def has_had(self, vm_id, state):
        return any(_agrees(state, each) for each in self.pasts[vm_id])

    def state_of(self, domain):
        def content(disk):
            image = disk.find("source").get("name")
            return self.ceph.images[image] if image else content_of(chain_of(disk))

        return {_name_of(disk): content(disk) for disk in domain.live.findall("devices/disk")}


def _agrees(found, state):
    return all(content == state.get(name, {}) for name, content in found.items())
