"""A control plane grows to three members, loses them, and begins anew. No guest notices."""

import json

import pytest

from tests.lab.base import eventually
from tests.lab.rack import rack
from tests.lab.standalone import User
from tests.lab.virt import Guest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def refusal(site, *arguments):
    done = site.cli(*arguments)
    assert done.returncode == 1, done.stdout
    return done.stderr


def states(user):
    return {each["name"]: each["state"] for each in json.loads(user("pools", "-ojson"))}


def test_members_come_and_go(folder):
    with rack(folder) as hosts:
        first, second, third = hosts.sites
        operator = hosts.operator
        operator("launch", "idler", "idle", "--memory=64Mi")
        vm = hosts.api.status("idle")["machineID"].rpartition("/")[2]
        domain = Guest(first.virt, vm).domain.ID()
        tenant = User(folder, operator("tenant", "create", "acme", "--cpus=4"))

        ordinary = first.cli("token", "create").stdout.strip()
        with pytest.raises(RuntimeError, match="needs a line from `poollet token create --control"):
            second.type(f"{ordinary} --control-plane")
        second.type(ordinary)
        second.start()
        hosts.add_member(second)
        eventually(lambda: hosts.roles(second) == {"host-1": "leader", "host-2": "standby"})
        hosts.add_member(third, inviter=second)
        hosts.await_health()
        assert not [
            each
            for each in hosts.api.inside("kube-system").list("Secret")
            if each["metadata"]["name"].startswith("poollet-member")
        ]

        eventually(lambda: set(states(operator).values()) == {"Ready"})
        tenant("list")
        operator("drain", "host-2")
        assert "one at a time, and host-2 is cordoned" in operator.refused("drain", "host-3")
        operator("uncordon", "host-2")

        # These two kubeconfigs name only the first member.
        with hosts.frozen(first):
            eventually(lambda: not tenant.attempt("list").returncode)
            eventually(lambda: states(operator)["host-1"] == "Offline", every=1)
            over_quota = "launch", "idler", "big", "--cpus=8"
            operator("tenant", "create", "acme", "--share=idler")

            def is_enforced():
                assert "quota" in tenant.refused(*over_quota)
                return True

            eventually(is_enforced, 60, every=1)
            assert hosts.roles(second)["host-1"] == "down"
            assert "first mend or remove host-1" in refusal(
                second, "control-plane", "remove", "host-3"
            )
        hosts.await_health()

        assert first.cli("control-plane", "remove", "host-3", "--yes").returncode == 0
        third.await_log("goes on as an ordinary one")
        third.await_log("registered", 2)
        assert "no member" in refusal(third, "control-plane", "status")
        hosts.add_member(third)
        hosts.await_health()

        first.stop()
        assert "still has quorum" in refusal(first, "control-plane", "reset", "--yes")
        for site in (second, third):
            hosts.power_off(site)
        assert first.cli("control-plane", "reset", "--yes").returncode == 0
        first.start()
        eventually(lambda: hosts.roles(first) == {"host-1": "leader"})
        hosts.power_on(second, third)
        for site in (second, third):
            site.await_log("the control plane has begun anew")
        eventually(lambda: not (second.state / "kubeconfig").exists())
        operator("launch", "idler", "later", "--memory=64Mi", "--pool=host-2")
        assert Guest(first.virt, vm).domain.ID() == domain
