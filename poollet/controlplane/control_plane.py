"""A real etcd, kube-apiserver and kube-controller-manager, and our own controller."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import psutil
import structlog
import yaml

from poollet.api.core import ConfigMap, Namespace
from poollet.api.meta import Key
from poollet.base.errors import Fatal, describe
from poollet.base.files import PRIVATE, make_dir, write_file
from poollet.base.http import why_not_listen
from poollet.base.options import Endpoint
from poollet.base.pki import YEAR
from poollet.base.tasks import background, in_thread
from poollet.controlplane import backups
from poollet.controlplane.certificates import LOOPBACK, Certificates
from poollet.controlplane.child import Child, free_ports, own_command
from poollet.controlplane.invitation import publish_authority
from poollet.controlplane.offsite import Offsite
from poollet.controlplane.programs import find_programs
from poollet.credentials.connect import connect, load_credentials
from poollet.credentials.joining import CLUSTER_INFO, pin_of
from poollet.kube.client import Kube, named, path_of
from poollet.kube.errors import ApiError
from poollet.kube.retries import patiently
from poollet.manifests.crds import crds
from poollet.manifests.host_policy import own_pool_only
from poollet.manifests.rbac import rbac
from poollet.manifests.users import enforced_quotas_only, user_roles
from poollet.options import BackupOptions

log = structlog.get_logger()

_MANAGER = "poollet-standalone"
_CONTROLLERS = (
    "garbagecollector,namespace,serviceaccount,csrsigning,csrapproving,csrcleaner,tokencleaner,"
    "clusterrole-aggregation,resourcequota"
)


class ControlPlane:
    """Guests on the isolated network reach loopback, so every port asks for a certificate."""

    CERTIFICATE_LIFE = YEAR

    def __init__(
        self,
        options: BackupOptions,
        address: Endpoint,
        hosts: Sequence[str] = (),
        controller_flags: Sequence[str] = (),
        *,
        with_ovn: bool = False,
    ) -> None:
        """`hosts` are the host's addresses, for an API that listens on all of them."""
        make_dir(options.private_dir, PRIVATE)
        backups.refuse_half_a_restore(options)
        self.folder = make_dir(backups.control_plane_dir(options), PRIVATE)
        self.kubeconfig = options.state_dir / "kubeconfig"
        self._options = options
        self._address = address
        self._controller_flags = controller_flags
        everywhere = address.host in ("", "0.0.0.0", "::")
        self._hosts = [*hosts, *_own_addresses()] if everywhere else [address.host]
        self.server = f"https://{Endpoint(LOOPBACK, address.port) if everywhere else address}"
        self.etcd_url, self._peer_url = (f"https://{LOOPBACK}:{port}" for port in free_ports(2))
        self.certificates = Certificates(
            self.folder, self.kubeconfig, self.server, self._hosts, self.CERTIFICATE_LIFE
        )
        self.authority = self.certificates.authority
        self.ovn = None
        if with_ovn:
            from poollet.controlplane.ovn import Central

            public = _ip_address(self._hosts[0])
            listening = ("::" if ":" in public else "0.0.0.0") if everywhere else public
            self.ovn = Central(options.private_dir / "ovn", self.folder, listening, public)
            self._controller_flags = [*controller_flags, *self.ovn.controller_flags]

    @contextlib.asynccontextmanager
    async def running(self, *users: Kube) -> AsyncIterator[None]:
        """`users` are connections by our kubeconfig, which get each renewed certificate."""
        programs = await find_programs(log.info)
        if cause := why_not_listen(self._address):
            raise Fatal(f"--standalone-address {self._address}: {cause}")

        def child(name: str, flags: dict[str, object], grace: float = 0) -> Child:
            command = [str(programs[name]), *(f"--{flag}={value}" for flag, value in flags.items())]
            return Child(command, self.folder / f"{name}.log", grace=grace)

        self.etcd = child("etcd", self.etcd_flags(), grace=0.5)
        self.api_server = child("kube-apiserver", self.api_server_flags())
        clients = [child("kube-controller-manager", self.manager_flags()), *self.controllers()]
        write_file(self.folder / backups.ETCD_URL, self.etcd_url.encode())
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            kube = await enter(connect(self.kubeconfig))
            await enter(self.etcd.running(self._etcd_listens, restart=True))
            await enter(self.api_server.running(lambda: _answers(kube, "/readyz"), restart=True))
            if self.ovn:
                await enter(self.ovn.running())
            await self.install(kube)
            await patiently(lambda: backups.finish_restore(self._options, kube), "restoring")
            # Only now: the garbage collector looks for new kinds just every 30 s.
            for client in clients:
                await enter(client.running(restart=True))
            offsite = Offsite(kube, self._options, pin_of(self.authority.certificate)[-12:])
            renewing = self._renew([kube, *users], clients)
            await enter(background(renewing, backups.keep_backing_up(self._options), offsite.run()))
            log.info("the control plane is up", kubeconfig=str(self.kubeconfig))
            yield

    async def install(self, kube: Kube) -> None:
        definitions = crds()
        rights = rbac("poollet-system", has_controller=bool(self.controllers()))
        public = f"https://{Endpoint(self._hosts[0], self._address.port)}"
        await asyncio.gather(
            *(kube.install([each], _MANAGER) for each in definitions),
            kube.install([*rights, *own_pool_only()], _MANAGER),
            kube.install([*user_roles(), *enforced_quotas_only()], _MANAGER),
            kube.apply(Namespace(metadata=named(Key("", CLUSTER_INFO.namespace))), _MANAGER),
        )
        await publish_authority(kube, public, self.authority.certificate_pem)
        for spec in (each["spec"] for each in definitions):
            path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
            while not await _answers(kube, path + "?limit=1"):
                await asyncio.sleep(0.05)

    def controllers(self) -> list[Child]:
        """In a process of its own, so that a busy cluster never holds up this host's agent."""
        flags = (
            f"--kubeconfig={self.kubeconfig}",
            "--no-leader-elect",
            "--health-probe-bind-address=0",
            f"--state-dir={self._options.state_dir}",
            *self._controller_flags,
        )
        return [own_command(self.folder / "controller.log", "controller", *flags)]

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
            "bind-address": _ip_address(self._address.host or "0.0.0.0"),
            "secure-port": self._address.port,
            "advertise-address": LOOPBACK,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": self.folder / "api.pem",
            "tls-private-key-file": self.folder / "api.pem",
            "client-ca-file": self.folder / "ca.crt",
            "authentication-config": self._authentication(),
            "etcd-compaction-interval": "5m",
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

    def _authentication(self) -> Path:
        """Strangers may read the authority's certificate, and nothing else."""
        public = [{"path": path_of(ConfigMap, CLUSTER_INFO)}]
        config = {
            "apiVersion": "apiserver.config.k8s.io/v1beta1",
            "kind": "AuthenticationConfiguration",
            "anonymous": {"enabled": True, "conditions": public},
        }
        write_file(path := self.folder / "authentication.yaml", yaml.safe_dump(config).encode())
        return path

    async def _renew(self, users: Sequence[Kube], clients: Sequence[Child]) -> None:
        """At half their life. etcd and the API server read the new files by themselves."""
        while True:
            await asyncio.sleep(min(3600, self.CERTIFICATE_LIFE.total_seconds() / 20))
            if not await in_thread(lambda: self.certificates.are_half_spent):
                continue
            try:
                await in_thread(self.certificates.issue)
            except OSError as error:
                log.warning("can't renew the certificates", cause=describe(error))
                continue
            for kube in users:
                kube.transport.credentials = await load_credentials(self.kubeconfig)
            for client in clients:
                client.restart()
            log.info("renewed the control plane's certificates")

    async def _etcd_listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, int(self.etcd_url.rpartition(":")[2]))) == 0


def _ip_address(host: str) -> str:
    return host if ":" in host else socket.gethostbyname(host)


def _own_addresses() -> list[str]:
    every = (each for addresses in psutil.net_if_addrs().values() for each in addresses)
    families = socket.AF_INET, socket.AF_INET6
    return [each.address for each in every if each.family in families and "%" not in each.address]


async def _answers(kube: Kube, path: str) -> bool:
    try:
        await kube.transport.request("GET", path)
    except ApiError:
        return False
    return True
