"""Three hosts and two tenants with one subnet. Each test goes on from where the last one ended."""

import contextlib
import json
import subprocess
import sys
import types

import pytest

from poollet.api.compute import OVN_SETTINGS
from poollet.api.networks.chassis import GATEWAY
from tests.conftest import CLASSES
from tests.lab.base import eventually, scratch_folder, sh
from tests.lab.cloud import Traveller
from tests.lab.controller import await_reason, await_status, ephemeral_nic
from tests.lab.host import poollet
from tests.lab.ovn import (
    OUTSIDE,
    add_switch,
    capture,
    lead_to_wireguard,
    nbctl,
    network,
    outside,
    policy,
    public_range,
)
from tests.lab.services import served_at, services
from tests.lab.sites import lan_with_sites
from tests.lab.standalone import User

SUBNET = "10.0.0.0/24"

pytestmark = pytest.mark.slow


class Tenant:
    def __init__(self, cloud, name):
        self.sites = cloud.sites
        self.user = User(cloud.folder, cloud.operator("tenant", "create", name, "--share=*"))
        self.api = cloud.api.inside(name)
        network(self.api, "net", SUBNET, {"poollet.dev/subnets": f"{SUBNET},fd00::/64"})

    def machine(self, name, site, *addresses, labels=None, metadata=None):
        self.api.secret(name, {"ignition.yaml": f"{self.api.namespace}-{name}".encode()})
        nic = {"networkRef": {"name": "net"}, "ips": [{"value": each} for each in addresses]}
        template = {"metadata": {"labels": labels or {}}, "spec": nic}
        spec = machine_spec({"name": "eth0", "ephemeral": {"networkInterfaceTemplate": template}})
        spec |= {"machinePoolRef": {"name": site.pool}, "ignitionRef": {"name": name}}
        self.api.put("Machine", name, metadata, spec=spec)
        return Traveller(self, name)


def machine_spec(nic):
    return {
        "machineClassRef": {"name": "tiny"},
        "volumes": [{"name": "root", "localDisk": {"image": "tiny", "sizeLimit": "1Mi"}}],
        "networkInterfaces": [nic],
    }


def url_of(address):
    return f"http://[{address}]/" if ":" in address else f"http://{address}/"


def page(asker, address):
    """As a guest gets it. Each guest serves its own first-boot data."""
    return asker.guest.run(f"timeout 3 wget -qO- {url_of(address)} 2>/dev/null; echo")


def page_by(there, address):
    get = (
        "import sys, urllib.request as r; print(r.urlopen(sys.argv[1], timeout=3).read().decode())"
    )
    command = [*there, sys.executable, "-Sc", get, url_of(address)]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="module")
def cloud():
    with scratch_folder() as folder, contextlib.ExitStack() as stack:
        cloud = types.SimpleNamespace(folder=folder, stack=stack)
        cloud.outside = stack.enter_context(outside())
        first, *others = cloud.sites = stack.enter_context(lan_with_sites(folder, 3))
        for site in cloud.sites:
            add_switch(site, stack)
            stack.callback(lambda site=site: print(site.switch.warnings))
        first.start(
            standalone="true",
            standalone_address="0.0.0.0:6443",
            standalone_ovn="true",
            ovn_encryption="false",  # until the last test
            ovn_uplink_bridge="br-ex",
        )
        cloud.northbound = f"unix:{first.state}/private/ovn/nb.sock"
        logs = [
            first.state / f"private/{n}.log" for n in ("control-plane/controller", "ovn/northd")
        ]
        stack.callback(lambda: print(*(each.read_text()[-5000:] for each in logs)))
        cloud.api = first.admin()
        cloud.api.put("MachineClass", "tiny", capabilities=CLASSES["tiny"])
        for site in others:
            site.type(first.cli("token", "create").stdout)
            site.launch()
        admin = (first.state / "kubeconfig").read_text()
        cloud.operator = User(folder, admin.replace("127.0.0.1", first.address))
        public_range(cloud.api)
        cloud.api.patch("MachinePool", first.pool, metadata={"labels": {GATEWAY: "true"}})
        blue, red = cloud.blue, cloud.red = Tenant(cloud, "blue"), Tenant(cloud, "red")
        cloud.web = blue.machine("web", others[0], "10.0.0.10", "fd00::10", labels={"app": "web"})
        cloud.db = blue.machine("db", others[1], "10.0.0.11", "fd00::11", labels={"app": "db"})
        cloud.stranger = red.machine("stranger", others[1], "10.0.0.10")
        for each in (cloud.web, cloud.db, cloud.stranger):
            each.await_boot()
        yield cloud
        assert not any(
            "Traceback" in log for log in (logs[0].read_text(), *(s.log for s in cloud.sites))
        )


def test_guests_get_their_addresses_and_find_each_other_by_name(cloud):
    web, db = cloud.web, cloud.db
    assert web.guest.run("hostname; cat /sys/class/net/eth0/mtu").split() == ["web", "1422"]
    eventually(lambda: page(web, "10.0.0.11") == "blue-db")
    assert web.guest.reaches("10.0.0.11", "-s 1394")
    assert "10.0.0.11" in web.guest.run("timeout 5 nslookup -type=a db.internal 10.0.0.1")
    assert "10.0.0.11" not in cloud.stranger.guest.run("timeout 2 nslookup -type=a db 10.0.0.1")

    script = (
        "printf '#!/bin/sh\\n[ -z $new_ip6_address ] || ip addr add $new_ip6_address/64 dev eth0'"
    )
    for each in (web, db):
        each.guest.run(f"{script} >/v6; chmod +x /v6; dhclient -6 -1 -sf /v6 -lf /v6.lease eth0")
    eventually(lambda: page(web, "fd00::11") == "blue-db")


def test_hosts_join_ovn_by_tls_with_rights_to_their_own_chassis_only(cloud):
    _, second, third = cloud.sites
    keys = second.state / "private/chassis"
    as_second = [*second.there, "ovn-sbctl", "--db=ssl:192.0.2.11:6642"]
    as_second += ["-p", keys / "tls.key", "-c", keys / "tls.crt", "-C", keys / "ca.crt"]
    name = third.switch.vsctl("get", "Open_vSwitch", ".", "external_ids:system-id").strip('"\n')
    assert name in sh(*as_second, "show")
    with pytest.raises(RuntimeError, match="RBAC rules"):
        sh(*as_second, "chassis-del", name)

    done = poollet(
        "doctor",
        "-ojson",
        f"--state-dir={second.state}",
        prefix=second.there,
        env=second.environment,
    )
    found = {each["check"]: each["detail"] for each in json.loads(done.stdout)}
    assert found["OVN's chassis"] == "connected to ssl:192.0.2.11:6642"


def test_a_tenant_neither_reaches_nor_impersonates_the_other(cloud):
    assert page(cloud.db, "10.0.0.10") == "blue-web"  # though the stranger is on its own host
    assert not cloud.stranger.guest.reaches("10.0.0.11")
    db = cloud.db.guest
    db.run("ip addr add 10.0.0.99/24 dev eth0")
    assert not db.reaches("10.0.0.10", "-I 10.0.0.99")
    db.run("ip addr del 10.0.0.99/24 dev eth0")
    assert db.reaches("10.0.0.10")


def test_a_host_reaches_its_guests_of_one_subnet_and_they_do_not_reach_it(cloud):
    third = cloud.sites[2]
    for tenant, name in ((cloud.blue, "db"), (cloud.red, "stranger")):
        tenant.api.put("MachineProfile", "probed", spec={"readinessProbe": {"http": {"port": 80}}})
        tenant.api.patch(
            "Machine", name, metadata={"annotations": {"poollet.dev/profile": "probed"}}
        )
        eventually(lambda t=tenant, n=name: t.api.condition(n, "GuestReady")["status"] == "True")
    links = json.loads(sh(*third.there, "ip", "-j", "-4", "addr"))
    addresses = [
        each["addr_info"][0]["local"] for each in links if each["ifname"].startswith("plo")
    ]
    assert len(set(addresses)) == 2
    knocks = " ".join(f"timeout 2 nc {each} 8081 </dev/null && echo open &" for each in addresses)
    assert "open" not in cloud.db.guest.run(f"({knocks} wait)")


def test_a_guest_that_starts_beside_the_hosts_ports_gets_packets_of_its_full_mtu(cloud):
    third = cloud.sites[2]
    late = cloud.blue.machine("late", third, "10.0.0.12")
    late.await_boot()
    tap = late.guest.xml.find("devices/interface/target").get("dev")

    def mtu():
        return json.loads(sh(*third.there, "ip", "-j", "link", "show", tap))[0]["mtu"]

    assert mtu() == 1500
    eventually(lambda: cloud.db.guest.reaches("10.0.0.12", f"-s {1422 - 28}"))
    sh(*third.there, "ip", "link", "set", tap, "mtu", "1279")  # as the release a9ab89d left it
    eventually(lambda: mtu() == 1500)
    cloud.blue.api.delete("Machine", "late")
    cloud.blue.api.await_gone("Machine", "late")


def test_a_nat_gateway_is_the_only_way_out_and_leads_to_no_host(cloud):
    api, guest = cloud.blue.api, cloud.web.guest
    assert not guest.reaches(OUTSIDE)
    api.put("NATGateway", "out", spec={"networkRef": {"name": "net"}})
    await_reason(api, "NATGateway", "out", "Applied")
    eventually(lambda: guest.reaches(OUTSIDE))
    host = cloud.sites[1].tunnel_address
    assert guest.reaches(host)
    with services(cloud.sites[1].there), services(cloud.outside):
        assert served_at(guest.run, host, OUTSIDE) == [OUTSIDE]

    (router,) = api.get("NATGateway", "out")["status"]["ips"]
    sh(*cloud.outside, "ip", "route", "add", SUBNET, "via", router)
    assert page_by(cloud.outside, "10.0.0.10") == ""


def test_a_virtual_ip_answers_from_outside_and_moves(cloud):
    api = cloud.blue.api
    api.put("VirtualIP", "front", spec={"type": "Public", "ipFamily": "IPv4"})
    asks = {"virtualIP": {"virtualIPRef": {"name": "front"}}}
    api.patch("NetworkInterface", "web-eth0", spec=asks)
    address = eventually(lambda: api.get("NetworkInterface", "web-eth0")["status"]["virtualIP"])
    eventually(lambda: page_by(cloud.outside, address) == "blue-web")

    api.patch("NetworkInterface", "db-eth0", spec=asks)
    api.await_condition("db", "is held by web-eth0", "NetworkInterfacesReady")
    api.patch("NetworkInterface", "web-eth0", spec={"virtualIP": None})
    eventually(lambda: page_by(cloud.outside, address) == "blue-db")
    assert api.get("VirtualIP", "front")["status"]["ip"] == address
    api.patch("NetworkInterface", "db-eth0", spec={"virtualIP": None})


def test_expose_opens_only_the_named_ports(cloud):
    user, stranger = cloud.red.user, cloud.stranger
    address = user("expose", "stranger", "81", "53/udp").strip()
    eventually(lambda: nbctl(cloud.northbound, "--wait=hv", "sync") == "")
    assert page_by(cloud.outside, address) == ""
    assert user("expose", "stranger", "80").strip() == address
    eventually(lambda: page_by(cloud.outside, address) == "red-stranger")
    assert stranger.guest.reaches(OUTSIDE)
    allowed = cloud.red.api.get("NetworkPolicy", "stranger-exposed")["spec"]["ingress"]
    assert allowed == [{"ports": [{"port": 80, "protocol": "TCP"}]}]
    assert "is no port like 80" in user.refused("expose", "stranger", "http")


def test_a_policy_blocks_and_allows(cloud):
    api, web, db = cloud.blue.api, cloud.web, cloud.db
    policy(api, "db", {"app": "db"}, policyTypes=["Ingress"])
    eventually(lambda: page(web, "10.0.0.11") == "")
    assert page(web, "fd00::11") == ""
    assert page(db, "10.0.0.10") == "blue-web"
    peer = {"objectSelector": {"kind": "NetworkInterface", "matchLabels": {"app": "web"}}}
    policy(api, "db", {"app": "db"}, ingress=[{"from": [peer], "ports": [{"port": 80}]}])
    eventually(lambda: page(web, "10.0.0.11") == "blue-db")
    assert not web.guest.reaches("10.0.0.11")

    block = {"ipBlock": {"cidr": "0.0.0.0/0", "except": [f"{OUTSIDE}/32"]}}
    policy(api, "web", {"app": "web"}, egress=[{"to": [block]}])
    eventually(lambda: not web.guest.reaches(OUTSIDE))
    assert page(web, "10.0.0.11") == "blue-db"
    api.delete("NetworkPolicy", "web")
    eventually(lambda: web.guest.reaches(OUTSIDE))
    assert api.condition("db", "GuestReady")["status"] == "True"


def test_prefixes_are_routed_to_a_nic_and_an_internal_balancer_has_a_name(cloud):
    api, web, db = cloud.blue.api, cloud.web, cloud.db
    api.patch("NetworkInterface", "web-eth0", spec={"prefixes": [{"value": "10.9.0.0/24"}]})
    web.guest.run("ip addr add 10.9.0.5/32 dev lo")
    eventually(lambda: page(db, "10.9.0.5") == "blue-web")
    spec = {
        "type": "Internal",
        "networkRef": {"name": "net"},
        "ips": [{"ephemeral": {"prefixTemplate": {"spec": {"parentRef": {"name": "net"}}}}}],
        "networkInterfaceSelector": {"matchLabels": {"app": "web"}},
    }
    api.put("LoadBalancer", "inside", spec=spec)
    await_status(api, "LoadBalancer", "inside", "ips", ["10.0.0.2"])
    eventually(lambda: page(db, "10.0.0.2") == "blue-web")
    assert "10.0.0.2" in db.guest.run("timeout 5 nslookup -type=a inside 10.0.0.1")


def test_a_balancer_serves_a_fleet_through_a_rollout_and_a_migration_and_networks_peer(cloud):
    api, user = cloud.red.api, cloud.red.user

    def roll_out(version):
        api.secret(version, {"ignition.yaml": version.encode()})
        spec = machine_spec(ephemeral_nic("eth0", "shop", network="shop"))
        metadata = {"labels": {"app": "shop"}, "annotations": {"poollet.dev/profile": "probed"}}
        template = {"metadata": metadata, "spec": spec | {"ignitionRef": {"name": version}}}
        fleet = {"replicas": 1, "selector": {"matchLabels": {"app": "shop"}}, "template": template}
        api.put("MachineDeployment", "shop", spec=fleet)

    def peering(namespace, name):
        return [{"name": "other", "networkRef": {"namespace": namespace, "name": name}}]

    network(api, "shop", "10.5.0.0/24", peerings=peering("blue", "net"))
    roll_out("one")
    address = user("expose", "shop", "80").strip()
    eventually(lambda: page_by(cloud.outside, address) == "one")
    roll_out("two")
    answers = []
    eventually(
        lambda: answers.append(page_by(cloud.outside, address)) or answers[-1] == "two", every=0.5
    )
    assert set(answers) == {"one", "two"}
    eventually(lambda: len(api.list("Machine")) == 2)
    (name,) = {each["metadata"]["name"] for each in api.list("Machine")} - {"stranger"}
    cloud.operator("migrate", f"red/{name}")
    eventually(lambda: page_by(cloud.outside, address) == "two")

    inside = Traveller(cloud.red, name).address
    assert api.get("Network", "shop")["status"]["peerings"][0]["state"] == "Pending"
    assert page(cloud.web, inside) == ""
    cloud.blue.api.patch("Network", "net", spec={"peerings": peering("red", "shop")})
    eventually(lambda: page(cloud.web, inside) == "two")
    api.delete("MachineDeployment", "shop")
    api.await_gone("LoadBalancer", "shop-exposed")


def test_a_migration_keeps_connections_the_public_address_and_the_policies(cloud):
    api, web, db = cloud.blue.api, cloud.web, cloud.db
    address = cloud.blue.user("expose", "db", "81").strip()
    cloud.blue.user("expose", "web", "81")
    assert page(db, "10.0.0.10") == "blue-web"
    db.guest.run("httpd -p 81 -h /www")
    db.connect_to(web)
    cloud.operator("migrate", "blue/db", "--to", "host-1")
    db.assert_still_connected_to(web)
    eventually(lambda: page_by(cloud.outside, f"{address}") == "" and page(web, "10.0.0.11"))
    eventually(
        lambda: (
            subprocess.run(
                [*cloud.outside, "bash", "-c", f"</dev/tcp/{address}/81"], timeout=60
            ).returncode
            == 0
        )
    )
    assert not web.guest.reaches("10.0.0.11")
    eventually(lambda: api.condition("db", "GuestReady")["status"] == "True")


def test_guests_keep_their_traffic_without_the_control_plane_and_ovn_is_rebuilt(cloud):
    first, web = cloud.sites[0], types.SimpleNamespace(guest=cloud.web.guest)
    first.stop()
    assert page(web, "10.0.0.11") == "blue-db"
    assert web.guest.reaches(OUTSIDE)
    for name in ("nb", "sb"):
        (first.state / f"private/ovn/{name}.db").unlink()
    first.start()
    eventually(lambda: "dnat_and_snat" in nbctl(cloud.northbound, "show"))
    eventually(lambda: page(cloud.web, "10.0.0.11") == "blue-db")
    eventually(lambda: cloud.web.guest.reaches(OUTSIDE))
    assert not cloud.web.guest.reaches("10.0.0.11")


def test_with_encryption_no_guest_bytes_show_between_hosts(cloud):
    first = cloud.sites[0]

    def is_seen_on_the_wire():
        with capture(cloud.folder, "wan2", "udp") as captured:
            eventually(lambda: page(cloud.web, "10.0.0.11") == "blue-db")
            eventually(lambda: len(captured()) > 1000)
            return b"blue-db" in captured()

    assert is_seen_on_the_wire()
    *_, last = cloud.sites
    last.kill()
    first.restart(ovn_encryption=None)
    settings = cloud.api.inside(OVN_SETTINGS.namespace)
    eventually(lambda: "awaitsKeys" in str(settings.get("ConfigMap", OVN_SETTINGS.name)))
    assert is_seen_on_the_wire()  # no host changes over before all can
    for site in cloud.sites:
        lead_to_wireguard(site)
    last.start()
    for site in cloud.sites:
        eventually(lambda s=site: s.switch.vsctl("show").count('remote_ip="fd70:') == 2)
    assert not is_seen_on_the_wire()
