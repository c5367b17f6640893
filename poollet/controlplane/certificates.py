"""The authorities and certificates of the embedded control plane, as files in its folder."""

import datetime
from collections.abc import Sequence
from pathlib import Path

import yaml

from poollet.api.compute import POOL_USER_PREFIX, POOLS_GROUP
from poollet.base.files import write_file
from poollet.base.pki import Identity, key_pem, new_key
from poollet.controlplane.membership import Membership
from poollet.credentials.kubeconfig import certificate_user, cluster_entry, kubeconfig
from poollet.kube.login import Pem

LOOPBACK = "127.0.0.1"
KEYS = "ca.pem", "etcd-ca.pem", "service-account.key"  # which all members share


class Certificates:
    """Issues and renews them."""

    def __init__(
        self, folder: Path, admin: Path, server: str, hosts: Sequence[str], life: datetime.timedelta
    ) -> None:
        """`admin` is where the administrator's kubeconfig goes, and `hosts` name the servers."""
        self._folder = folder
        self._admin = admin
        self._server = server
        self._hosts = [LOOPBACK, "localhost", *hosts]
        self._life = life
        self.authority = self._authority("ca")
        self.issue()

    @property
    def are_half_spent(self) -> bool:
        return abs(datetime.datetime.now(datetime.UTC) - self._issued) >= self._life / 2

    def issue(self) -> None:
        folder = self._folder
        life = self._life
        # etcd has an authority of its own, or any user of the API could go around it.
        self._authority("etcd-ca").issue("etcd", "", self._hosts, life).save(folder / "etcd.pem")
        self.authority.issue("kube-apiserver", "", self._hosts, life).save(folder / "api.pem")
        if not (folder / "service-account.key").exists():
            write_file(folder / "service-account.key", key_pem(new_key()))
        admin = self.authority.issue("poollet-admin", "system:masters", (), life)
        write_file(self._admin, self.kubeconfig_for(admin))
        self._issued = datetime.datetime.now(datetime.UTC)
        self._of_pools: dict[str, Pem] = {}

    def of_pool(self, name: str) -> Pem:
        """Its client certificate, which stays the same until all are renewed."""
        if name not in self._of_pools:
            pool = self.authority.issue(POOL_USER_PREFIX + name, POOLS_GROUP, (), self._life)
            authority = self.authority.certificate_pem
            self._of_pools[name] = Pem(authority, pool.certificate_pem, key_pem(pool.key))
        return self._of_pools[name]

    def kubeconfig_for(self, user: Identity) -> bytes:
        membership = Membership.load(self._folder)
        servers = membership.servers if membership else []
        cluster = cluster_entry(self._server, self.authority.certificate_pem, servers)
        content = kubeconfig(cluster, certificate_user(user.certificate_pem, key_pem(user.key)))
        return yaml.safe_dump(content).encode()

    def _authority(self, name: str) -> Identity:
        path = self._folder / f"{name}.pem"
        if not path.exists():
            Identity.authority(f"poollet {name}").save(path)
        authority = Identity.load(path)
        write_file(path.with_suffix(".crt"), authority.certificate_pem)
        return authority
