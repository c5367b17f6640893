"""IronCore's own programs, from the folder in IRONCORE_BIN, all on loopback."""

import contextlib
import json
import os
from pathlib import Path

from poollet.api.compute import LEASE_NAMESPACE, POOLS_GROUP
from poollet.base.pki import Identity
from poollet.manifests.rbac import allow_in, granted, group
from tests.lab.base import eventually, free_ports, process, unique
from tests.lab.cluster import Cluster, Refusal
from tests.lab.host import Daemon, as_flags

BIN = os.environ.get("IRONCORE_BIN")
GROUPS = ("compute", "core", "ipam", "networking", "storage")
TINY = {"cpu": 1, "memory": "160Mi"}
READ = "get list watch"
# IronCore's role for a pool, which is all that an agent gets here.
POOL_ROLE = [
    allow_in("compute.ironcore.dev", "machines", f"{READ} patch update"),
    allow_in("networking.ironcore.dev", "networkinterfaces", f"{READ} patch update"),
    allow_in("storage.ironcore.dev", "volumes", f"{READ} patch update"),
    allow_in("compute.ironcore.dev", "machinepools", f"{READ} create delete patch update"),
    allow_in("compute.ironcore.dev", "machines/status machinepools/status", "get patch update"),
    allow_in("networking.ironcore.dev", "networkinterfaces/status", "get patch update"),
    allow_in("compute.ironcore.dev", "machineclasses", READ),
    allow_in("networking.ironcore.dev", "networks", READ),
    allow_in("ipam.ironcore.dev", "prefixes", READ),
    allow_in("", "secrets", f"{READ} create patch update"),
    allow_in("", "events", "create patch"),
    allow_in("events.k8s.io", "events", "create patch"),
    allow_in("certificates.k8s.io", "certificatesigningrequests", f"{READ} create"),
    allow_in("authentication.k8s.io", "tokenreviews", "create"),
    allow_in("authorization.k8s.io", "subjectaccessreviews", "create"),
]


def local_disk(name):
    """machinepoollet ignores an emptyDisk."""
    return {"name": name, "localDisk": {"sizeLimit": "8Mi"}}


def program(name):
    return str(Path(BIN, name))


class IronCore(Cluster):
    """ironcore-apiserver behind a kube-apiserver, with ironcore-controller-manager."""

    def api_server_flags(self):
        authority = Identity.authority("front")
        (self.folder / "front-ca.crt").write_bytes(authority.certificate_pem)
        front = authority.issue("front").save(self.folder / "front.pem")
        return super().api_server_flags() | {
            "proxy-client-cert-file": front,
            "proxy-client-key-file": front,
            "requestheader-client-ca-file": self.folder / "front-ca.crt",
            "requestheader-username-headers": "X-Remote-User",
            "requestheader-group-headers": "X-Remote-Group",
            "requestheader-extra-headers-prefix": "X-Remote-Extra-",
        }

    async def install(self, kube):
        """No CRDs."""

    def grant_rights(self):
        self.api.put("Namespace", LEASE_NAMESPACE)
        leases = [allow_in("coordination.k8s.io", "leases", f"{READ} create patch update")]
        pools = [group(POOLS_GROUP)]
        for each in (
            *granted("pool", POOL_ROLE, pools),
            *granted("pool", leases, pools, LEASE_NAMESPACE),
        ):
            self.api.apply(each)

    @contextlib.contextmanager
    def started(self):
        with super().started(), contextlib.ExitStack() as stack:
            port, folder = free_ports(1)[0], self.folder
            admin = self.authority.issue("ironcore", "system:masters").save(folder / "ironcore.pem")
            flags = {
                name: v
                for name, v in super().api_server_flags().items()
                if "etcd" in name or name == "feature-gates"
            } | {
                "bind-address": "127.0.0.1",
                "secure-port": port,
                "cert-dir": folder / "ironcore",
                "enable-priority-and-fairness": "false",
                "disable-admission-plugins": "MutatingAdmissionPolicy",  # not in Kubernetes 1.34
                "kubeconfig": self.kubeconfig,
                "authentication-kubeconfig": self.kubeconfig,
                "authorization-kubeconfig": self.kubeconfig,
                "machinepoollet-client-certificate": admin,
                "machinepoollet-client-key": admin,
                "machinepoollet-preferred-address-types": "InternalIP",
            }
            log = folder / "ironcore.log"
            stack.enter_context(process(program("ironcore-apiserver"), *as_flags(flags), log=log))
            self._aggregate(port)
            manager = {
                "kubeconfig": self.kubeconfig,
                "controllers": "*",
                "health-probe-bind-address": 0,
            }
            stack.enter_context(
                process(program("ironcore-controller-manager"), *as_flags(manager), log=log)
            )
            yield self

    def _aggregate(self, port):
        spec = {"type": "ExternalName", "externalName": "localhost"}
        self.api.apply(
            {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "ironcore"}, "spec": spec}
        )
        for name in (f"{each}.ironcore.dev" for each in GROUPS):
            spec = {
                "group": name,
                "version": "v1alpha1",
                "groupPriorityMinimum": 2000,
                "versionPriority": 100,
                "insecureSkipTLSVerify": True,
                "service": {"namespace": "default", "name": "ironcore", "port": port},
            }
            self.api.put("APIService", f"v1alpha1.{name}", spec=spec)

        def all_answer():
            with contextlib.suppress(Refusal):
                urls = (f"{self.server}/apis/{each}.ironcore.dev/v1alpha1" for each in GROUPS)
                return all(self.api.send("GET", url) for url in urls)

        eventually(all_answer, timeout=120, every=0.2)


def runtime_flags(folder, virt):
    """Those of libvirt-provider, which `poollet runtime` must take as they are."""
    classes = folder / "classes.json"
    classes.write_text(json.dumps([{"metadata": {"name": "tiny"}, "capabilities": TINY}]))
    streaming, health = free_ports(2)
    return {
        "address": folder / f"{unique('iri')}.sock",
        "libvirt_provider_dir": folder / "provider",
        "supported_machine_classes": classes,
        "libvirt_uri": "qemu:///system",
        "libvirt_socket": virt.socket,
        "streaming_address": f"127.0.0.1:{streaming}",
        "servers_health_check_address": f"127.0.0.1:{health}",
        "network_interface_plugin_name": "isolated",
        "preferred_domain_types": "qemu",
    }


def libvirt_provider(folder, flags):
    daemon = Daemon([program("libvirt-provider")], folder, flags)
    daemon.umask = 0o022  # with ours, QEMU could not reach its files
    return daemon


def machinepoollet(folder, host, socket):
    """In the place of that host's agent."""
    serving = host.cluster.authority.issue("pool", hosts=["127.0.0.1"])
    (certificates := folder / unique("tls")).mkdir()
    for name in ("tls.crt", "tls.key"):
        serving.save(certificates / name)
    shared = ("kubeconfig", "address", "addresses_ip_override", "health_probe_bind_address")
    flags = {name: host.flags[name] for name in shared} | {
        "leader_election_kubeconfig": host.flags["kubeconfig"],  # it wants one, elected or not
        "machine_pool_name": host.pool,
        "provider_id": f"test://{host.pool}",
        "machine_runtime_endpoint": f"unix://{socket}",
        "cert_dir": certificates,
        "client_ca_file": host.cluster.folder / "ca.crt",
    }
    return Daemon([program("machinepoollet")], folder, flags)
