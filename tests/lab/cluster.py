"""A real API server, and a plain client for it that shares no code with poollet's."""

import base64
import contextlib
import json
import shutil
import signal

import requests
import yaml

from poollet.api.compute import POOLS_GROUP
from poollet.base.options import Endpoint
from poollet.controlplane.control_plane import ControlPlane
from poollet.controlplane.programs import find_programs, restore_program
from poollet.manifests.controller import controller
from poollet.manifests.rbac import rbac
from poollet.options import BackupOptions
from tests.lab.base import call, entered, eventually, free_ports, sh, unique

GROUPS = {
    "compute.ironcore.dev/v1alpha1": "Machine MachineClass MachinePool",
    "networking.ironcore.dev/v1alpha1": (
        "NetworkInterface Network VirtualIP NATGateway LoadBalancer NetworkPolicy"
    ),
    "storage.ironcore.dev/v1alpha1": "Volume VolumeClass VolumePool VolumeSnapshot",
    "ipam.ironcore.dev/v1alpha1": "Prefix",
    "coordination.k8s.io/v1": "Lease",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "certificates.k8s.io/v1": "CertificateSigningRequest",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "apiregistration.k8s.io/v1": "APIService",
    "poollet.dev/v1alpha1": (
        "MachineSet MachineDeployment MachineProfile MachineMigration DNSZone DNSRecord "
        "MachineSnapshot SnapshotSchedule BackupTarget MachineGroup MachineRestore PoolDrain "
        "MachineImage ImageAlias PowerSwitch PoolDrill"
    ),
    "v1": "ConfigMap Secret Event ResourceQuota Namespace ServiceAccount",
}
API_VERSIONS = {kind: version for version, kinds in GROUPS.items() for kind in kinds.split()}
CLUSTER_WIDE = (
    "MachineClass",
    "MachinePool",
    "Namespace",
    "Cluster",
    "Custom",
    "Cert",
    "APIS",
    "Valid",
    "DNSZone",
    "VolumeClass",
    "VolumePool",
    "BackupTarget",
    "PoolDr",
    "PowerSwitch",
    "MachineImage",
    "ImageAlias",
)
_CUTTABLE = "127.0.0.2"


@contextlib.contextmanager
def dropping(*matches):
    """In the tests' own network namespace."""
    for match in matches:
        sh("iptables", "-I", "INPUT", *match, "-j", "DROP")
    try:
        yield
    finally:
        for match in matches:
            sh("iptables", "-D", "INPUT", *match, "-j", "DROP")


class Cluster(ControlPlane):
    """With an audit log, which tells the tests what the agent did."""

    def __init__(self, folder, options=None):
        options = options or BackupOptions(state_dir=folder)
        super().__init__(options, Endpoint("", free_ports(1)[0]))
        key, authority = self.folder / "etcd.pem", self.folder / "etcd-ca.crt"
        self.etcd_access = (
            f"--endpoints={self.etcd_url}",
            f"--cert={key}",
            f"--key={key}",
            f"--cacert={authority}",
        )
        self.audit_log = folder / "audit.log"

    def api_server_flags(self):
        rules = [{"level": "Metadata", "userGroups": [POOLS_GROUP, "system:serviceaccounts"]}]
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}
        (self.folder / "audit.json").write_text(json.dumps(policy))
        audit = {"audit-policy-file": self.folder / "audit.json", "audit-log-path": self.audit_log}
        audit["audit-log-maxsize"] = 10_000  # in MB: it must not be rotated under a reader
        return super().api_server_flags() | audit

    def controllers(self):
        """A test that wants one starts it, under the generated rights."""
        return []

    @contextlib.contextmanager
    def started(self):
        with entered(self.running):
            self.api = self.client("admin", "system:masters")
            self.grant_rights()
            yield self

    @contextlib.contextmanager
    def frozen(self):
        self.api_server.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.api_server.process.send_signal(signal.SIGCONT)

    def restart_api_server(self):
        killed = self.api_server.process
        killed.kill()

        def is_back():
            with contextlib.suppress(requests.ConnectionError, Refusal):
                return self.api_server.process is not killed and self.api.list("MachineClass")

        eventually(is_back)

    def snapshot(self):
        """Gives etcd's state as a data folder."""
        programs, path = call(find_programs(print)), self.folder / unique("snapshot")
        sh(programs["etcdctl"], *self.etcd_access, "snapshot", "save", f"{path}.db")
        sh(restore_program(programs), "snapshot", "restore", f"{path}.db", "--data-dir", path)
        return path

    def restore(self, snapshot):
        for child in (self.api_server, self.etcd):
            child.process.send_signal(signal.SIGSTOP)
        shutil.rmtree(self.folder / "etcd")
        snapshot.rename(self.folder / "etcd")
        self.etcd.process.kill()
        self.restart_api_server()

    def cuttable_kubeconfig(self, pool):
        """It reaches the API by an address of its own, which `cut_off` silences."""
        return self.kubeconfig_by_way_of(_CUTTABLE, pool)

    def kubeconfig_by_way_of(self, ip, pool):
        path = self.pool_kubeconfig(pool)
        config = yaml.safe_load(path.read_text())
        server = self.server.replace("127.0.0.1", ip)
        config["clusters"][0]["cluster"] |= {"server": server, "tls-server-name": "localhost"}
        path.write_text(yaml.safe_dump(config))
        return path

    def cut_off(self):
        return dropping(["-d", _CUTTABLE], ["-s", _CUTTABLE])

    def grant_rights(self):
        for manifest in controller("poollet-system", "poollet"):
            self.api.apply(manifest)

    def widen_hosts_rights(self):
        """A controller narrows them, and later tests have none."""
        for manifest in rbac("poollet-system"):
            self.api.apply(manifest)

    def client(self, name, group=""):
        certificate = self.authority.issue(name, group).save(self.folder / f"{unique('user')}.pem")
        return Api(self.server, self.folder / "ca.crt", certificate)

    def pool_kubeconfig(self, pool):
        path = self.folder / f"{pool}.kubeconfig"
        path.write_bytes(
            self.certificates.kubeconfig_for(self.authority.issue(pool_user(pool), POOLS_GROUP))
        )
        return path

    def requests(self, by=""):
        """The audit log's entry for each request of a pool, oldest first."""
        lines = self.audit_log.read_text().split("\n")[:-1]
        entries = [json.loads(line) for line in lines if by in line]
        return [each for each in entries if each["stage"] == "RequestReceived"]

    def requests_of(self, pool):
        """(verb, resource, name) of each."""
        return [
            (entry["verb"], ref.get("resource"), ref.get("name"))
            for entry in self.requests(f'"{pool_user(pool)}"')
            if (ref := entry.get("objectRef"))
        ]

    def writes_of(self, pool):
        """The Lease aside."""
        reads = ("get", "list", "watch")
        return [r for r in self.requests_of(pool) if r[0] not in reads and r[1] != "leases"]


def pool_user(pool):
    return f"compute.ironcore.dev:system:machinepool:{pool}"


class Refusal(Exception):
    pass


class Api:
    def __init__(self, server, authority, certificate, namespace="default"):
        self.server, self.authority, self.certificate = server, authority, certificate
        self.namespace = namespace
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.verify, self.session.cert = str(authority), str(certificate)

    def inside(self, namespace):
        return Api(self.server, self.authority, self.certificate, namespace)

    def showing(self, token):
        """In the place of its certificate."""
        self.session.cert, self.session.headers["Authorization"] = None, f"Bearer {token}"
        return self

    def in_new_namespace(self):
        api = self.inside(unique("tenant"))
        api.put("Namespace", api.namespace)
        return api

    def url(self, kind, name="", version=None, namespace=None):
        version = version or API_VERSIONS[kind]
        plural = (kind.lower() + ("es" if kind.endswith(("s", "x", "ch")) else "s")).replace(
            "cys", "cies"
        )
        scope = (
            "" if kind.startswith(CLUSTER_WIDE) else f"/namespaces/{namespace or self.namespace}"
        )
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        return f"{self.server}{root}{scope}/{plural}/{name}".rstrip("/")

    def send(self, method, url, body=None, kind="json", **query):
        headers = {"Content-Type": f"application/{kind}"}
        data = body and json.dumps(body)

        def admitted():
            """A new kind's cache takes a moment."""
            reply = self.session.request(method, url, query, data, headers, timeout=30)
            return "(re)initializing" not in (reply.text if reply.status_code == 429 else "") and [
                reply
            ]

        (reply,) = eventually(admitted, every=0.2)
        if reply.status_code == 404 and method in ("GET", "DELETE"):
            return None
        if not reply.ok:
            raise Refusal(reply.text)
        return reply.json()

    def get(self, kind, name, version=None):
        return self.send("GET", self.url(kind, name, version))

    def list(self, kind, version=None):
        return self.send("GET", self.url(kind, "", version))["items"]

    def apply(self, manifest, **query):
        metadata = manifest["metadata"]
        url = self.url(
            manifest["kind"], metadata["name"], manifest["apiVersion"], metadata.get("namespace")
        )
        query |= {"fieldManager": "tests", "force": "true"}
        return self.send("PATCH", url, manifest, "apply-patch+yaml", **query)

    def apply_file(self, path):
        return [self.apply(each) for each in yaml.safe_load_all(path.read_text())]

    def put(self, kind, name, metadata=None, **content):
        metadata = {"name": name, **(metadata or {})}
        return self.apply(
            {"apiVersion": API_VERSIONS[kind], "kind": kind, "metadata": metadata, **content}
        )

    def patch(self, kind, name, version=None, **patch):
        subresource = "/status" if "status" in patch else ""
        url = self.url(kind, name, version) + subresource
        return self.send("PATCH", url, patch, "merge-patch+json")

    def delete(self, kind, name):
        self.send("DELETE", self.url(kind, name))

    def secret(self, name, data):
        encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
        return self.put("Secret", name, data=encoded)

    def token(self, account):
        request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}
        return self.send("POST", self.url("ServiceAccount", account) + "/token", request)["status"][
            "token"
        ]

    def nic(self, name, *ips, network="net", subnets=None, provider_id=None):
        if network and not self.get("Network", network):
            annotations = {"poollet.dev/subnets": subnets} if subnets else {}
            spec = {"providerID": provider_id} if provider_id else {}
            self.put("Network", network, {"annotations": annotations}, spec=spec)
        families = ["IPv6" if ":" in ip else "IPv4" for ip in ips]
        spec = {"ips": [{"value": ip} for ip in ips], "ipFamilies": families}
        self.put("NetworkInterface", name, spec={"networkRef": {"name": network}, **spec})
        return {"name": name, "networkInterfaceRef": {"name": name}}

    def status(self, name):
        machine = self.get("Machine", name)
        assert machine, f"there is no Machine {name}"
        return machine["status"]

    def condition(self, name, kind="Ready"):
        return {each["type"]: each for each in self.status(name)["conditions"]}[kind]

    def devices(self, name):
        status = self.status(name)
        entries = status.get("volumes", []) + status.get("networkInterfaces", [])
        return {each["name"]: each["state"] for each in entries}

    def events(self, name):
        ours = [each for each in self.list("Event") if each["involvedObject"]["name"] == name]
        return [(each["reason"], each["message"]) for each in ours]

    def await_state(self, name, state):
        def reached():
            status = self.status(name)
            assert status["state"] == state, status
            return status

        return eventually(reached)

    def await_condition(self, name, text, kind="Ready"):
        def said():
            found = self.condition(name, kind)
            assert text in found["message"], found
            return found

        return eventually(said)

    def await_devices(self, name, *attached):
        def settled():
            assert self.devices(name) == dict.fromkeys(attached, "Attached"), self.status(name)
            return True

        eventually(settled)

    def await_gone(self, kind, name):
        eventually(lambda: self.get(kind, name) is None)
