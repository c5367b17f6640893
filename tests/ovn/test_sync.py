"""The controller against an OVN that is not its own, reached by TLS. No guest is needed."""

import contextlib
import os
import shutil

import pytest

from poollet.api.networks.policies import NetworkPolicy
from poollet.kube.kinds import crd_name
from tests.conftest import cluster_with_classes
from tests.lab.base import eventually, free_ports, process, scratch_folder, sh
from tests.lab.cluster import Refusal
from tests.lab.controller import Controller, await_reason, await_status
from tests.lab.ovn import ON_OVN, nbctl, network, paper_gateway, paper_port, policy, public_range


class Northbound:
    """Without ovn-northd, so that each write is the controller's or the test's."""

    def __init__(self, folder, authority):
        self.folder, self.file = folder, folder / "nb.db"
        self.socket, self.port = f"unix:{folder}/nb.sock", free_ports(1)[0]
        (folder / "ca.crt").write_bytes(authority.certificate_pem)
        for name in ("tls.crt", "tls.key"):
            authority.issue("ovn", hosts=["127.0.0.1"]).save(folder / "tls.pem")
            (folder / name).symlink_to("tls.pem")
        self._stack = contextlib.ExitStack()

    def start(self):
        folder = self.folder
        if not self.file.exists():
            share = os.path.dirname(os.path.dirname(shutil.which("ovn-northd"))) + "/share/ovn"
            sh("ovsdb-tool", "create", self.file, f"{share}/ovn-nb.ovsschema")
        command = ["ovsdb-server", self.file, f"--unixctl={folder}/ctl", "-C", folder / "ca.crt"]
        command += ["-p", folder / "tls.key", "-c", folder / "tls.crt"]
        command += [f"--remote=p{self.socket}", f"--remote=pssl:{self.port}:127.0.0.1"]
        self._stack.enter_context(process(*command, log=folder / "log"))
        eventually(lambda: os.system(f"ovn-nbctl --db={self.socket} init 2>/dev/null") == 0)

    def stop(self):
        self._stack.close()

    def __call__(self, *arguments):
        return nbctl(self.socket, *arguments)

    def rows_of(self, uid):
        dump = sh("ovsdb-client", "-fcsv", "dump", self.socket, "OVN_Northbound")
        return sorted(line for line in dump.splitlines() if uid in line)


@pytest.fixture(scope="module")
def cluster():
    with scratch_folder() as folder, cluster_with_classes(folder / "cluster") as cluster:
        paper_gateway(cluster.api)
        public_range(cluster.api)
        yield cluster


@pytest.fixture(scope="module")
def nb(cluster):
    with scratch_folder() as folder:
        northbound = Northbound(folder, cluster.authority)
        northbound.start()
        yield northbound
        northbound.stop()


@pytest.fixture(scope="module", autouse=True)
def controller(cluster, nb):
    flags = {"ovn_northbound": f"ssl:127.0.0.1:{nb.port}", "ovn_tls_dir": nb.folder}
    flags["ovn_encryption"] = "false"
    with Controller(cluster, **flags).started() as controller:
        yield controller
        print(controller.log)


@pytest.fixture
def served(api):
    """A Network with a port, a policy and all the ways in and out. Gives its UID."""
    uid = network(api, "net", "10.0.0.0/24")["metadata"]["uid"]
    paper_port(api, "web", "10.0.0.10", labels={"app": "web"})
    api.patch("NetworkInterface", "web", spec={"virtualIP": {"ephemeral": {}}})
    policy(api, "web", {"app": "web"}, ingress=[{"ports": [{"port": 80}]}])
    on_it = {"networkRef": {"name": "net"}}
    api.put("NATGateway", "out", spec=on_it)
    api.put("LoadBalancer", "in", spec=on_it | {"type": "Public", "networkInterfaceSelector": {}})
    await_reason(api, "NetworkPolicy", "web", "Applied")
    await_reason(api, "NATGateway", "out", "Applied")
    eventually(lambda: "of the 1 selected" in await_reason(api, "LoadBalancer", "in", "Applied"))
    eventually(lambda: api.get("NetworkInterface", "web")["status"]["virtualIP"])
    return uid


def settle(api):
    """Has the controller take one more change, after all that came before."""
    name = f"mark-{len(api.list('Network'))}"
    network(api, name, "10.99.0.0/24")
    await_reason(api, "Network", name, "Applied")


def uid_of(api, kind, name):
    return api.get(kind, name)["metadata"]["uid"]


def test_a_restart_writes_nothing_and_rows_of_others_stay(api, nb, controller, served):
    nb("ls-add", "theirs", "--", "lsp-add", f"poollet-{served}", "their-port")
    size = nb.file.stat().st_size
    controller.kill()
    controller.start()
    api.patch("NetworkPolicy", "web", spec={"policyTypes": ["Ingress"]})  # which changes no row
    await_reason(api, "NetworkPolicy", "web", "Applied")
    assert nb.file.stat().st_size == size
    assert "their-port" in nb("show")
    assert "theirs" in nb("ls-list")


def test_rows_that_are_changed_deleted_or_lost_come_back(api, nb, served):
    rows = nb.rows_of(served)
    nb("lsp-set-port-security", uid_of(api, "NetworkInterface", "web"))
    eventually(lambda: nb.rows_of(served) == rows)
    nb("ls-del", f"poollet-{served}", "--", "lr-del", f"poollet-{served}")
    eventually(lambda: nb.rows_of(served) == rows)

    nb.stop()
    nb.file.unlink()
    nb.start()
    eventually(lambda: nb.rows_of(served) == rows)

    nb.stop()
    policy(api, "late", {"app": "none"}, policyTypes=["Egress"])
    assert "does not answer" in await_reason(api, "NetworkPolicy", "late", "DatabaseAway")
    nb.start()
    await_reason(api, "NetworkPolicy", "late", "Applied")
    api.delete("NetworkPolicy", "late")
    eventually(lambda: nb.rows_of(served) == rows)


def test_only_a_machines_first_nic_is_told_of_a_router(api, nb, served):
    def routers():
        rows = nb("--bare", "--columns=options", "find", "DHCP_Options", "cidr=10.0.0.0/24")
        return rows.count("router="), rows.count("server_id=")

    with_router, of_all = routers()
    first = {"name": "first", "networkInterfaceRef": {"name": "elsewhere"}}
    entries = api.get("Machine", "web")["spec"]["networkInterfaces"]
    api.patch("Machine", "web", spec={"networkInterfaces": [first, *entries]})
    eventually(lambda: routers() == (with_router, of_all + 1))
    own = nb(
        "--bare",
        "get",
        "Logical_Switch_Port",
        uid_of(api, "NetworkInterface", "web"),
        "dhcpv4_options",
    )
    assert "router" not in nb("get", "DHCP_Options", own.strip(), "options")


def test_a_port_comes_in_the_same_transaction_as_its_place_in_a_policy(api, nb, served):
    port = paper_port(api, "second", "10.0.0.11", labels={"app": "web"})
    eventually(lambda: nb.rows_of(port))
    first = next(line for line in nb.file.read_text().splitlines() if port in line)
    assert '"Port_Group"' in first


def test_what_was_deleted_meanwhile_goes_unless_a_guest_uses_it(api, nb, controller, served):
    idle = paper_port(api, "idle", "10.0.0.11", labels={"app": "web"})
    used = uid_of(api, "NetworkInterface", "web")
    eventually(lambda: nb.rows_of(idle))
    nb("set", "Logical_Switch_Port", used, "up=true")
    controller.kill()
    for kind, name in (
        ("NetworkInterface", "idle"),
        ("NetworkInterface", "web"),
        ("NATGateway", "out"),
    ):
        api.delete(kind, name)
    controller.start()
    eventually(lambda: not nb.rows_of(idle))
    assert " snat " not in " " + nb("lr-nat-list", f"poollet-{served}").replace("\n", " ")
    group = "poollet_" + uid_of(api, "NetworkPolicy", "web").replace("-", "_")
    assert nb("get", "Logical_Switch_Port", used, "_uuid").strip() in nb(
        "list", "Port_Group", group
    )
    nb("set", "Logical_Switch_Port", used, "up=false")
    eventually(lambda: not nb.rows_of(used))


def test_a_network_that_the_api_lacks_keeps_all_its_rows(api, nb, controller, served):
    rows = nb.rows_of(served)
    controller.kill()
    api.patch("Network", "net", metadata={"finalizers": None})
    for kind in ("Network", "NetworkInterface", "NetworkPolicy", "NATGateway", "LoadBalancer"):
        api.send("DELETE", api.url(kind))
    controller.start()
    settle(api)
    controller.await_log(f"uid={served}")
    assert nb.rows_of(served) == rows


def test_a_deleted_network_waits_for_its_guests_and_leaves_nothing(api, nb, served):
    api.delete("Network", "net")
    await_reason(api, "Network", "net", "InUse")
    assert nb.rows_of(uid_of(api, "NetworkInterface", "web"))
    api.delete("NetworkInterface", "web")
    api.await_gone("Network", "net")
    assert nb.rows_of(served) == []
    assert "does not exist" in await_reason(api, "NetworkPolicy", "web", "NotServed")
    owners = [served, uid_of(api, "LoadBalancer", "in")]
    api.delete("LoadBalancer", "in")
    for owner in owners:
        api.inside("poollet-system").await_gone("Prefix", f"{owner}-ipv4")


def test_a_flaw_is_named_and_opens_nothing(api, nb, served):
    block = {"ipBlock": {"cidr": "10.0.0.0/24", "except": ["10.1.0.0/24"]}}
    policy(api, "web", {"app": "web"}, ingress=[{"from": [block]}])
    assert "is not inside" in await_reason(api, "NetworkPolicy", "web", "Invalid")
    assert [
        " drop" in row.replace(",", " ")
        for row in nb.rows_of(uid_of(api, "NetworkPolicy", "web"))
        if "lport" in row
    ] == [True]

    for address, why in (
        ("10.0.0.1", "is the gateway"),
        ("10.7.0.1", "in none of"),
        ("10.0.0.10", "has 10.0.0.10 too"),
    ):
        name = "z" + address.replace(".", "-")
        port = paper_port(api, name, address)
        assert why in await_reason(api, "NetworkInterface", name, "Invalid")
        assert not nb.rows_of(port)

    rows = nb.rows_of(served)
    api.patch("Network", "net", metadata={"annotations": {"poollet.dev/subnets": '10.0.0.0/24"'}})
    assert "is no range" in await_reason(api, "Network", "net", "Invalid")
    assert nb.rows_of(served) == rows
    api.put("Network", "bare", {"annotations": ON_OVN})
    assert "needs subnets" in await_reason(api, "Network", "bare", "Invalid")


def test_an_address_goes_to_no_other_while_a_network_with_a_flaw_keeps_it(api, nb, served):
    address = api.get("VirtualIP", "web")["status"]["ip"]
    prefix = f"{uid_of(api, 'VirtualIP', 'web')}-ipv4"
    api.patch("Network", "net", metadata={"annotations": {"poollet.dev/subnets": "typo"}})
    assert "takes no changes" in await_reason(api, "NetworkPolicy", "web", "NotServed")
    api.patch("NetworkInterface", "web", spec={"virtualIP": None})
    api.await_gone("VirtualIP", "web")
    api.put("VirtualIP", "next", spec={})
    assert eventually(lambda: api.get("VirtualIP", "next")["status"]["ip"]) != address
    assert api.inside("poollet-system").get("Prefix", prefix)

    mended = {"poollet.dev/subnets": None, "poollet.dev/dns": "dns.example"}
    api.patch("Network", "net", metadata={"annotations": mended})
    api.inside("poollet-system").await_gone("Prefix", prefix)
    assert address not in nb("lr-nat-list", f"poollet-{served}")
    eventually(
        lambda: "name server has no effect" in await_reason(api, "Network", "net", "Applied")
    )


def test_a_policy_holds_on_a_nic_with_a_bad_range_and_names_one_that_it_misses(api, nb, served):
    port = uid_of(api, "NetworkInterface", "web")
    api.patch("NetworkInterface", "web", spec={"prefixes": [{"value": "fd01::/64"}]})
    assert "needs an IPv6 address" in await_reason(api, "NetworkInterface", "web", "Invalid")
    group = "poollet_" + uid_of(api, "NetworkPolicy", "web").replace("-", "_")
    row = nb("get", "Logical_Switch_Port", port, "_uuid").strip()
    assert row in nb("list", "Port_Group", group)
    assert "10.0.0.10" in nb("lr-nat-list", f"poollet-{served}")

    paper_port(api, "bridged", "10.0.0.11", labels={"app": "web"}, is_plugged=False)
    api.patch("NetworkInterface", "bridged", spec={"providerID": "bridge://net"})
    assert "NetworkInterface bridged" in await_reason(api, "NetworkPolicy", "web", "NotServed")
    api.delete("NetworkInterface", "bridged")
    await_reason(api, "NetworkPolicy", "web", "Applied")


def test_a_network_with_the_public_subnet_gets_no_way_out(api):
    network(api, "net", "203.0.113.0/24")
    api.put("NATGateway", "out", spec={"networkRef": {"name": "net"}})
    assert "overlaps" in await_reason(api, "NATGateway", "out", "Invalid")
    api.put("VirtualIP", "six", spec={"ipFamily": "IPv6"})
    assert "no free public IPv6" in await_reason(api, "VirtualIP", "six", "NoAddress")
    public_range(api, "2001:db8::/112", "2001:db8::/64", "six")
    await_status(api, "VirtualIP", "six", "ip", "2001:db8::2")
    gateway = {"annotations": {"poollet.dev/gateway": "2001:db8::3"}}
    api.inside("poollet-system").patch("Prefix", "six", metadata=gateway)
    api.put("VirtualIP", "next", spec={"ipFamily": "IPv6"})
    await_status(api, "VirtualIP", "next", "ip", "2001:db8::4")


@pytest.mark.parametrize(
    ("kind", "spec", "why"),
    [
        ("NetworkPolicy", {}, "it would do nothing"),
        ("NetworkPolicy", {"egress": [{"to": [{"ipBlock": {"cidr": "10.0.0"}}]}]}, "is no range"),
        ("NetworkPolicy", {"egress": [{"ports": [{"port": 9, "endPort": 8}]}]}, "endPort needs"),
        ("NATGateway", {"portsPerNetworkInterface": 64}, "leave portsPerNetworkInterface out"),
        ("LoadBalancer", {"type": "Internal"}, "needs ips"),
    ],
)
def test_what_would_have_no_effect_is_refused(api, kind, spec, why):
    with pytest.raises(Refusal, match=why):
        api.put(kind, "bad", spec=spec | {"networkRef": {"name": "net"}})


def test_deleting_the_crd_of_policies_opens_no_firewall(api, nb, controller, served):
    rows = nb.rows_of(uid_of(api, "NetworkPolicy", "web"))
    api.delete("CustomResourceDefinition", crd_name(NetworkPolicy))
    controller.await_log("so their rows in OVN stay")
    api.await_gone("CustomResourceDefinition", crd_name(NetworkPolicy))
    assert set(rows) <= set(nb.rows_of(served))
