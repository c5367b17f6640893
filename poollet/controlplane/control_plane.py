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
from poollet.base.tasks import background, forever, in_thread
from poollet.controlplane import backups
from poollet.controlplane.certificates import LOOPBACK, Certificates
from poollet.controlplane.child import Child, free_ports, own_command
from poollet.controlplane.etcd import client_url, peer_url
from poollet.controlplane.etcd_versions import Version, prepare_data, version_of
from poollet.controlplane.invitation import let_all_read_cluster_info
from poollet.controlplane.member import Member, Removed, is_outdated, retire
from poollet.controlplane.membership import Membership, read_epoch
from poollet.controlplane.offsite import Offsite
from poollet.controlplane.programs import find_programs
from poollet.credentials.cluster_info import CLUSTER_INFO, ClusterInfo
from poollet.credentials.connect import connect, load_credentials
from poollet.credentials.joining import pin_of
from poollet.kube.client import Kube, named, path_of
from poollet.kube.errors import ApiError
from poollet.kube.retries import patiently
from poollet.manifests.crds import crds
from poollet.manifests.host_policy import own_pool_only
from poollet.manifests.rbac import rbac
from poollet.manifests.users import enforced_quotas_only, user_roles
from poollet.options import QUOTA_PORT, BackupOptions, RunOptions
from poollet.serving.tls import ServingTls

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
        self.folder = make_dir(options.control_plane_dir, PRIVATE)
        self.kubeconfig = options.state_dir / "kubeconfig"
        self.membership = membership = Membership.load(self.folder)
        self._options = options
        self._address = address
        self._controller_flags = controller_flags
        everywhere = address.host in ("", "0.0.0.0", "::")
        self._hosts = [*hosts, *_own_addresses()] if everywhere else [address.host]
        if membership:
            self._hosts.insert(0, membership.address)
        self.server = f"https://{Endpoint(LOOPBACK, address.port) if everywhere else address}"
        self.etcd_url, self._peer_url = (f"https://{LOOPBACK}:{port}" for port in free_ports(2))
        self.certificates = Certificates(
            self.folder, self.kubeconfig, self.server, self._hosts, self.CERTIFICATE_LIFE
        )
        self.authority = self.certificates.authority
        self.etcd_version: Version = ()
        self._everywhere = everywhere
        self.ovn = None
        if with_ovn:
            from poollet.controlplane.ovn import Central

            # Members copy each other's listener, so it can't name an address.
            listening = _any_address(self.public_ip) if membership else self._listening
            self.ovn = Central(
                options.private_dir / "ovn",
                self.folder,
                listening,
                self.public_ip,
                bool(membership),
            )
            self._controller_flags = [*controller_flags, *self.ovn.controller_flags]

    @property
    def public_ip(self) -> str:
        return _ip_address(self._hosts[0])

    @property
    def _listening(self) -> str:
        return _any_address(self.public_ip) if self._everywhere else self.public_ip

    @contextlib.asynccontextmanager
    async def running(self, *users: Kube) -> AsyncIterator[None]:
        """`users` are connections by our kubeconfig, which get each renewed certificate.

        A member enters at once, since its agent can work through the others meanwhile.
        """
        programs = await find_programs(log.info, upgrade=True)
        if cause := why_not_listen(self._address):
            raise Fatal(f"--standalone-address {self._address}: {cause}")
        self.etcd_version = await version_of(programs["etcd"])
        await prepare_data(self.folder, self.etcd_version)

        def child(name: str, flags: dict[str, object], grace: float = 0) -> Child:
            command = [str(programs[name]), *(f"--{flag}={value}" for flag, value in flags.items())]
            return Child(command, self.folder / f"{name}.log", grace=grace)

        # In its grace, a member that leads hands over.
        self.etcd = child("etcd", self.etcd_flags(), grace=1 if self.membership else 0.5)
        self.api_server = child("kube-apiserver", self.api_server_flags())
        self._clients = [
            child("kube-controller-manager", self.manager_flags()),
            *self.controllers(),
        ]
        write_file(self.folder / backups.ETCD_URL, self.etcd_url.encode())
        async with self._retiring_if_removed(), contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            kube = await enter(connect(self.kubeconfig))
            self._users = [kube, *users]
            await enter(background(self._renew()))
            if self.membership:
                member = Member(self._options, self.membership, kube, self._issue)
                await member.require_latest_epoch()
                await enter(self.etcd.running(restart=True))
                await enter(background(member.run(), self._serve_once_voting(member, kube)))
            else:
                await enter(self.etcd.running(self._etcd_listens, restart=True))
                await enter(
                    self.api_server.running(lambda: _answers(kube, "/readyz"), restart=True)
                )
                await enter(self._serving(kube))
            yield

    @contextlib.asynccontextmanager
    async def _retiring_if_removed(self) -> AsyncIterator[None]:
        try:
            yield
        except Removed as removed:
            assert self.membership
            retire(self._options, self.membership.name, removed.servers)
            raise

    async def _serve_once_voting(self, member: Member, kube: Kube) -> None:
        """etcd serves no API server until it votes. Quorum may take any time."""
        await member.votes.wait()
        async with self.api_server.running(restart=True):
            while not await kube.transport.is_ready(self.server):
                await asyncio.sleep(0.2)
            async with self._serving(kube):
                await forever()

    @contextlib.asynccontextmanager
    async def _serving(self, kube: Kube) -> AsyncIterator[None]:
        """All that needs the API."""
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            if self.ovn:
                await enter(self.ovn.running())
                await enter(background(self.ovn.follow_leader(kube)))
            if self.membership:
                await patiently(lambda: self.install(kube), "installing")
            else:
                await self.install(kube)
            await patiently(lambda: backups.finish_restore(self._options, kube), "restoring")
            # Only now: the garbage collector looks for new kinds just every 30 s.
            for client in self._clients:
                await enter(client.running(restart=True))
            cluster = pin_of(self.authority.certificate)[-12:]
            name = self.membership.name if self.membership else ""
            offsite = Offsite(kube, self._options, cluster, name)
            await enter(background(backups.keep_backing_up(self._options), offsite.run()))
            log.info("the control plane is up", kubeconfig=str(self.kubeconfig))
            yield

    async def install(self, kube: Kube) -> None:
        definitions = crds()
        rights = rbac("poollet-system", has_controller=bool(self.controllers()))
        parts = [[*rights, *own_pool_only()], [*user_roles(), *enforced_quotas_only()]]
        if self.membership and await is_outdated(kube, [definitions, parts]):
            return
        await asyncio.gather(
            *(kube.install([each], _MANAGER) for each in definitions),
            *(kube.install(each, _MANAGER) for each in parts),
            kube.apply(Namespace(metadata=named(Key("", CLUSTER_INFO.namespace))), _MANAGER),
        )
        await let_all_read_cluster_info(kube)
        if not self.membership:
            public = f"https://{Endpoint(self._hosts[0], self._address.port)}"
            info = ClusterInfo(
                public, self.authority.certificate_pem, epoch=read_epoch(self.folder)
            )
            await info.publish(kube)
        for spec in (each["spec"] for each in definitions):
            path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
            while not await _answers(kube, path + "?limit=1"):
                await asyncio.sleep(0.05)

    def controllers(self) -> list[Child]:
        """In a process of its own, so that a busy cluster never holds up this host's agent."""
        role = "--no-leader-elect"
        if self.membership:
            role = f"--quota-address={Endpoint(self.membership.address, QUOTA_PORT)}"
        flags = (
            f"--kubeconfig={self.kubeconfig}",
            role,
            "--health-probe-bind-address=0",
            f"--state-dir={self._options.state_dir}",
            *self._controller_flags,
        )
        return [own_command(self.folder / "controller.log", "controller", *flags)]

    def web_console(self, how: RunOptions) -> Child:
        """In a process of its own, so that a host that does not serve it pays nothing."""
        assert how.standalone_ui_address
        if cause := why_not_listen(how.standalone_ui_address):
            raise Fatal(f"--standalone-ui-address {how.standalone_ui_address}: {cause}")
        certificate = key = self.folder / "api.pem"
        if folder := how.standalone_ui_cert_dir:
            certificate, key = folder / "tls.crt", folder / "tls.key"
        ServingTls(certificate, key, None)  # so that a fault in them shows at once
        flags = f"--kubeconfig={self.kubeconfig}", f"--listen={how.standalone_ui_address}"
        files = f"--certificate={certificate}", f"--key={key}"
        return own_command(self.folder / "ui.log", "ui", *flags, *files, grace=1)

    def etcd_flags(self) -> dict[str, object]:
        tls = {
            "cert-file": self.folder / "etcd.pem",
            "key-file": self.folder / "etcd.pem",
            "trusted-ca-file": self.folder / "etcd-ca.crt",
            "client-cert-auth": "true",
        }
        flags = {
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
        if not (membership := self.membership):
            return flags
        peers = (f"{name}={peer_url(address)}" for name, address in membership.addresses.items())
        return flags | {
            "name": membership.name,
            "listen-client-urls": f"{self.etcd_url},{client_url(self._listening)}",
            "advertise-client-urls": client_url(membership.address),
            "listen-peer-urls": peer_url(self._listening),
            "initial-advertise-peer-urls": peer_url(membership.address),
            "initial-cluster": ",".join(peers),
            "initial-cluster-state": "existing",  # so that lost data never begins an empty cluster
            # A disk may stall for two seconds, and a dead leader is replaced within four.
            "heartbeat-interval": 200,
            "election-timeout": 2000,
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
            "feature-gates": "WatchList=false",  # a host may have to run etcd 3.4
        }

    def manager_flags(self) -> dict[str, object]:
        return {
            "kubeconfig": self.kubeconfig,
            "controllers": _CONTROLLERS,
            "cluster-signing-cert-file": self.folder / "ca.crt",
            "cluster-signing-key-file": self.folder / "ca.pem",
            "leader-elect": str(bool(self.membership)).lower(),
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

    async def _issue(self) -> None:
        """Also writes the kubeconfig anew, with the servers that are known now."""
        await in_thread(self.certificates.issue)
        for kube in self._users:
            kube.transport.credentials = await load_credentials(self.kubeconfig)

    async def _renew(self) -> None:
        """At half their life. etcd and the API server read the new files by themselves."""
        while True:
            await asyncio.sleep(min(3600, self.CERTIFICATE_LIFE.total_seconds() / 20))
            if not await in_thread(lambda: self.certificates.are_half_spent):
                continue
            try:
                await self._issue()
            except OSError as error:
                log.warning("can't renew the certificates", cause=describe(error))
                continue
            for client in self._clients:
                client.restart()
            log.info("renewed the control plane's certificates")

    async def _etcd_listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, int(self.etcd_url.rpartition(":")[2]))) == 0


def _ip_address(host: str) -> str:
    return host if ":" in host else socket.gethostbyname(host)


def _any_address(like: str) -> str:
    return "::" if ":" in like else "0.0.0.0"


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
