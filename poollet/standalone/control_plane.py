"""A real etcd, kube-apiserver and kube-controller-manager, in the state directory."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

import structlog
import yaml

from iri.base.errors import Fatal
from iri.base.files import PRIVATE, make_dir, write_file
from iri.base.http import why_not_listen
from iri.base.options import Endpoint, StateOptions
from poollet.api.compute import LEASE_NAMESPACE
from poollet.api.core import CustomResourceDefinition, Namespace
from poollet.api.meta import Key
from poollet.kube.client import Kube, named
from poollet.kube.connect import connect
from poollet.kube.errors import ApiError
from poollet.kube.kubeconfig import certificate_user, cluster_entry, kubeconfig
from poollet.manifests.crds import crds
from poollet.pki import Identity, key_pem, new_key
from poollet.standalone.child import Child, free_ports
from poollet.standalone.programs import find_programs

log = structlog.get_logger()

_LOOPBACK = "127.0.0.1"
_MANAGER = "poollet-standalone"
_CONTROLLERS = "garbagecollector,namespace,serviceaccount,csrsigning,csrapproving,csrcleaner"


class ControlPlane:
    """Guests on the isolated network reach loopback, so every port asks for a certificate."""

    def __init__(self, state: StateOptions, address: Endpoint) -> None:
        self.folder = make_dir(make_dir(state.private_dir, PRIVATE) / "control-plane", PRIVATE)
        self.kubeconfig = state.state_dir / "kubeconfig"
        self._address = address
        self._everywhere = address.host in ("", "0.0.0.0", "::")
        self.server = (
            f"https://{Endpoint(_LOOPBACK, address.port) if self._everywhere else address}"
        )
        self.etcd_url, self._peer_url = (f"https://{_LOOPBACK}:{port}" for port in free_ports(2))
        self.authority = self._authority("ca")
        self._issue_certificates()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        programs = await find_programs(log.info)
        if cause := why_not_listen(self._address):
            raise Fatal(f"--standalone-address {self._address}: {cause}")

        def child(name: str, flags: dict[str, object], grace: float = 0) -> Child:
            command = [str(programs[name]), *(f"--{flag}={value}" for flag, value in flags.items())]
            return Child(command, self.folder / f"{name}.log", grace=grace)

        self.etcd = child("etcd", self.etcd_flags(), grace=0.5)
        self.api_server = child("kube-apiserver", self.api_server_flags())
        manager = child("kube-controller-manager", self.manager_flags())
        async with (
            connect(self.kubeconfig) as kube,
            self.etcd.running(self._etcd_listens, restart=True),
            self.api_server.running(lambda: _answers(kube, "/readyz"), restart=True),
        ):
            await self.install(kube)
            # Only now: its garbage collector looks for new kinds just every 30 s.
            async with manager.running(restart=True):
                log.info("the control plane is up", kubeconfig=str(self.kubeconfig))
                yield

    async def install(self, kube: Kube) -> None:
        await kube.apply(Namespace(metadata=named(Key("", LEASE_NAMESPACE))), _MANAGER)
        definitions = list(crds())
        await asyncio.gather(
            *(kube.apply_manifest(CustomResourceDefinition, each, _MANAGER) for each in definitions)
        )
        for spec in (each["spec"] for each in definitions):
            path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
            while not await _answers(kube, path + "?limit=1"):
                await asyncio.sleep(0.05)

    def etcd_flags(self) -> dict[str, object]:
        tls = {
            "cert-file": self.folder / "etcd.pem",
            "key-file": self.folder / "etcd.pem",
            "trusted-ca-file": self.folder / "etcd-ca.crt",
            "client-cert-auth": "true",
        }
        return {
            "data-dir": self.folder / "etcd",
            "listen-client-urls": self.etcd_url,
            "advertise-client-urls": self.etcd_url,
            "listen-peer-urls": self._peer_url,
            "initial-advertise-peer-urls": self._peer_url,
            "initial-cluster": f"default={self._peer_url}",
            "heartbeat-interval": 20,  # alone, it need not wait a second to elect itself
            "election-timeout": 100,
            "logger": "zap",
            "log-level": "warn",
            **tls,
            **{f"peer-{flag}": value for flag, value in tls.items()},
        }

    def api_server_flags(self) -> dict[str, object]:
        return {
            "etcd-servers": self.etcd_url,
            "etcd-cafile": self.folder / "etcd-ca.crt",
            "etcd-certfile": self.folder / "etcd.pem",
            "etcd-keyfile": self.folder / "etcd.pem",
            "bind-address": socket.gethostbyname(self._address.host or "0.0.0.0")
            if ":" not in self._address.host
            else self._address.host,
            "secure-port": self._address.port,
            "advertise-address": _LOOPBACK,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": self.folder / "api.pem",
            "tls-private-key-file": self.folder / "api.pem",
            "client-ca-file": self.folder / "ca.crt",
            "anonymous-auth": "false",
            "authorization-mode": "RBAC",
            "enable-bootstrap-token-auth": "true",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": self.folder / "service-account.key",
            "service-account-signing-key-file": self.folder / "service-account.key",
            "service-cluster-ip-range": "10.96.0.0/24",
            "allow-privileged": "true",
            "feature-gates": "WatchList=false",  # etcd 3.4 lacks what it needs
        }

    def manager_flags(self) -> dict[str, object]:
        return {
            "kubeconfig": self.kubeconfig,
            "controllers": _CONTROLLERS,
            "cluster-signing-cert-file": self.folder / "ca.crt",
            "cluster-signing-key-file": self.folder / "ca.pem",
            "leader-elect": "false",
            "secure-port": 0,
        }

    def kubeconfig_for(self, user: Identity) -> bytes:
        cluster = cluster_entry(self.server, self.authority.certificate_pem)
        content = kubeconfig(cluster, certificate_user(user.certificate_pem, key_pem(user.key)))
        return yaml.safe_dump(content).encode()

    def _authority(self, name: str) -> Identity:
        path = self.folder / f"{name}.pem"
        if not path.exists():
            Identity.authority(f"poollet {name}").save(path)
        authority = Identity.load(path)
        write_file(path.with_suffix(".crt"), authority.certificate_pem)
        return authority

    def _issue_certificates(self) -> None:
        # etcd has an authority of its own, or any user of the API could go around it.
        self._authority("etcd-ca").issue("etcd", hosts=[_LOOPBACK]).save(self.folder / "etcd.pem")
        hosts = [_LOOPBACK, "localhost", *([] if self._everywhere else [self._address.host])]
        self.authority.issue("kube-apiserver", hosts=hosts).save(self.folder / "api.pem")
        if not (self.folder / "service-account.key").exists():
            write_file(self.folder / "service-account.key", key_pem(new_key()))
        admin = self.authority.issue("poollet-admin", "system:masters")
        write_file(self.kubeconfig, self.kubeconfig_for(admin))

    async def _etcd_listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((_LOOPBACK, int(self.etcd_url.rpartition(":")[2]))) == 0


async def _answers(kube: Kube, path: str) -> bool:
    try:
        await kube.transport.request("GET", path)
    except ApiError:
        return False
    return True
