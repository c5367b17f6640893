"""OVN's databases go on when the member that has the active ones loses its power."""

import contextlib

import pytest

from tests.lab.base import eventually
from tests.lab.ovn import add_switch, nbctl, network, outside
from tests.lab.rack import Rack
from tests.lab.sites import lan_with_sites
from tests.lab.virt import Guest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_a_new_guest_reaches_an_old_one_without_the_leader(folder):
    with outside(), lan_with_sites(folder, 3) as sites, contextlib.ExitStack() as stack:
        for site in sites:
            add_switch(site, stack)
        hosts = Rack(folder, sites, standalone_ovn="true", ovn_encryption="false").complete()
        lost = hosts.controller_leader()
        one, other = (each for each in sites if each is not lost)
        network(hosts.api, "net", "10.0.0.0/24")

        def launch(name, site):
            where = f"--pool={site.pool}", "--network=net"
            hosts.operator("launch", "tiny", name, "--memory=160Mi", *where)
            vm = hosts.api.status(name)["machineID"].rpartition("/")[2]
            return Guest(site.virt, vm).await_boot()

        def ports_at(site):
            database = f"unix:{site.state}/private/ovn/nb.sock"
            return nbctl(database, "--bare", "--columns=_uuid", "list", "Logical_Switch_Port")

        old = launch("old", one)
        eventually(lambda: ports_at(one) == ports_at(other) == ports_at(lost))
        before = set(ports_at(lost).split())

        hosts.power_off(lost)
        new = launch("new", other)
        eventually(lambda: new.reaches("10.0.0.2") and old.reaches("10.0.0.3"), 120)
        assert before < set(ports_at(one).split()), "the ports were made anew"

        hosts.power_on(lost)
        hosts.await_health()
        eventually(lambda: ports_at(lost) == ports_at(one))
        assert new.reaches("10.0.0.2")
