"""Sites that are the members of their own control plane, as `join --control-plane` makes them."""

import contextlib
import json
import re
import signal
import threading
import time

import psutil
import requests

from tests.lab.base import eventually, sh, unique
from tests.lab.sites import lan_with_sites
from tests.lab.standalone import User

DEFAULT_HEARTBEAT = {"heartbeat_interval": None, "heartbeat_lease_duration": None}


class Rack:
    """It begins as a cluster of one, at the first site."""

    def __init__(self, folder, sites, **flags):
        self.folder, self.sites, self.flags = folder, sites, flags
        first = sites[0]
        first.start(standalone="true", standalone_address="0.0.0.0:6443", **flags)
        kubeconfig = (first.state / "kubeconfig").read_text().replace("127.0.0.1", first.address)
        self.operator = User(folder, kubeconfig)
        self._apis = {first: first.admin()}
        self.off = set()
        self._power = threading.Lock()

    def add_member(self, site, inviter=None):
        invited = (inviter or self.sites[0]).cli("token", "create", "--control-plane")
        assert invited.returncode == 0, invited.stderr
        site.type(invited.stdout)
        site.restart(**self.flags)
        self._apis[site] = site.admin()

    def complete(self):
        for site in self.sites[1:]:
            self.add_member(site)
        self.await_health()
        # A member's controller starts after its API server.
        eventually(lambda: all(_controller_log(each).exists() for each in self.sites))
        return self

    def status(self, site):
        done = site.cli("control-plane", "status", "-ojson")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def roles(self, site):
        return {
            each["name"]: each["problem"] or each["role"] for each in self.status(site)["members"]
        }

    def await_health(self):
        def is_well():
            roles = self.roles(self.sites[0])
            assert sorted(roles.values()) == ["leader", *["voter"] * (len(self.sites) - 1)], roles
            return True

        eventually(is_well, 240, every=1)

    @property
    def api(self):
        """Of a member that is ready."""

        def ready():
            for site, api in self._apis.items():
                with contextlib.suppress(requests.RequestException):
                    if site not in self.off and api.session.get(f"{api.server}/readyz", timeout=2):
                        return api
            return None

        return eventually(ready, every=0.3)

    def are_all_ready(self):
        return all(a.session.get(f"{a.server}/readyz", timeout=2) for a in self._apis.values())

    def site(self, pool):
        return next(each for each in self.sites if each.pool == pool)

    def etcd_leader(self):
        witness = next(each for each in self.sites if each not in self.off)
        return self.site(next(n for n, role in self.roles(witness).items() if role == "leader"))

    def controller_leader(self):
        def began(site):
            log = _controller_log(site).read_text()
            return max(re.findall(r"(\S+) info +the controllers run", log), default="")

        return max((each for each in self.sites if each not in self.off), key=began)

    def power_off(self, site):
        """Nothing leaves the host, not even the end of a connection."""
        with self._power:
            if site not in self.off:
                sh("ip", "link", "set", site.link, "down")
                site.lose_power()
                self.off.add(site)

    def power_on(self, *sites):
        for site in sites:
            sh("ip", "link", "set", site.link, "up")
            site.launch()
            self.off.discard(site)

    @contextlib.contextmanager
    def frozen(self, site):
        """Its daemon, and its part of the control plane."""
        daemon = psutil.Process(site.process.pid)
        processes = [daemon, *daemon.children(recursive=True)]

        def send(number):
            for each in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.send_signal(number)

        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)

    def seconds_until_a_write(self):
        """Gives them, and the name of the ConfigMap that was written."""
        began, name = time.monotonic(), unique("written")

        def write():
            body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
            for api in [api for site, api in self._apis.items() if site not in self.off]:
                with contextlib.suppress(requests.RequestException):
                    reply = api.session.post(api.url("ConfigMap"), json=body, timeout=1)
                    if reply.status_code in (201, 409):
                        return True
            return False

        eventually(write, every=0.1)
        return time.monotonic() - began, name


def _controller_log(site):
    return site.state / "private/control-plane/controller.log"


@contextlib.contextmanager
def rack(folder, count=3, **flags):
    with lan_with_sites(folder, count) as sites:
        try:
            yield Rack(folder, sites, **flags)
        finally:
            for log in folder.glob("host-*/private/control-plane/controller.log"):
                print(log, log.read_text()[-4000:])
        assert not any("Traceback" in each.log for each in sites)
