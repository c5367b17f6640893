"""Points the host's OVN at the cluster's, and tells the controller what the host is to it."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import structlog
from cryptography import x509

from poollet import ovs
from poollet.agent.peers import wireguard
from poollet.agent.pool.addresses import first_ip_address
from poollet.api.compute import OVN_SETTINGS, MachinePool
from poollet.api.core import ConfigMap
from poollet.api.meta import Key
from poollet.api.networks.chassis import (
    CHASSIS,
    HAS_OVN,
    OUTSIDE,
    Chassis,
    Settings,
    own_chassis_name,
)
from poollet.api.networks.peers import peer_of
from poollet.base.errors import Lasting, Transient
from poollet.base.files import PRIVATE, make_dir, write_file
from poollet.base.tasks import in_thread
from poollet.base.work_queue import WorkQueue
from poollet.kube.client import Kube, Scope
from poollet.kube.informer import Change, watching
from poollet.kube.login import Pem
from poollet.options import AgentOptions, ChassisOptions

log = structlog.get_logger()

_MEND_EVERY = 20.0  # seconds


class OwnDatabase(NamedTuple):
    """The southbound database of a host that runs one."""

    socket: str
    address: str  # as the controller publishes it, while this one is active
    pool_certificate: Callable[[], Pem]  # for another member's, since the agent acts as admin


class ChassisReconciler:
    """The controller of this host's chassis."""

    def __init__(
        self,
        kube: Kube,
        agent: AgentOptions,
        options: ChassisOptions,
        own: OwnDatabase | None = None,
    ) -> None:
        self._kube = kube
        self._options = options
        self._own = own
        self._key = Key("", agent.pool_name)
        self._folder = agent.private_dir / "chassis"
        self._queue = WorkQueue("chassis", self._reconcile)

    async def run(self) -> None:
        def wake(_: object) -> None:
            self._queue.enqueue(self._key)

        def pool_changed(change: Change[MachinePool]) -> None:
            if not change.before or _concern(change.before) != _concern(change.subject):
                wake(change)

        async with (
            watching(self._kube, ConfigMap, wake, Scope.only(OVN_SETTINGS)) as self._published,
            watching(self._kube, MachinePool, pool_changed, Scope.only(self._key)) as self._pools,
        ):
            await self._queue.run()

    async def _reconcile(self, key: Key) -> float | None:
        published = self._published.get(OVN_SETTINGS)
        pool = self._pools.get(key)
        if not (published and pool and pool.status.addresses):
            return None
        settings = Settings.read(published)
        try:
            present = await ovs.settings()
        except Transient as error:
            if CHASSIS in pool.metadata.annotations:
                raise
            raise Lasting(f"the cluster has OVN, and {error}") from None
        address = present.get("ovn-encap-ip", "").partition(",")[0]
        public_key = ""
        wanted = {"ovn-bridge-mappings": await self._mappings(present)}
        if settings.southbound:
            if present.get("ovn-remote") and ovs.MANAGED not in present:
                raise Lasting(f"the host is a chassis of another OVN, at {present['ovn-remote']}")
            address = self._options.ovn_tunnel_address or first_ip_address(pool.status.addresses)
            wanted |= await self._connection(settings, address)
            public_key = peer_of(pool).public_key if settings.wants_keys else ""
            if settings.is_encrypted and not public_key:
                return _MEND_EVERY  # the pool's annotation says why, or soon has one
        await _set(present, wanted)
        chassis = Chassis(
            name=(present | wanted).get("system-id", ""),
            address=address,
            is_gateway=f",{OUTSIDE}:" in "," + wanted["ovn-bridge-mappings"],
            public_key=public_key,
        )
        await self._publish(pool, chassis)
        await _raise_mtus(ovs.integration_bridge(present), settings.link_mtu)
        return _MEND_EVERY

    async def _mappings(self, present: dict[str, str]) -> str:
        """Those of other networks stay. The bridge itself is the operator's to make."""
        given = present.get("ovn-bridge-mappings", "")
        bridge = self._options.ovn_uplink_bridge
        if not bridge and ovs.MANAGED not in present:
            return given
        mappings = [e for e in given.split(",") if e and not e.startswith(f"{OUTSIDE}:")]
        if bridge and await ovs.find("Bridge", "name", f"name={ovs.quoted(bridge)}"):
            mappings.append(f"{OUTSIDE}:{bridge}")
        elif bridge:
            log.warning("--ovn-uplink-bridge names no bridge of Open vSwitch", bridge=bridge)
        return ",".join(mappings)

    async def _connection(self, settings: Settings, address: str) -> dict[str, str]:
        name = own_chassis_name(self._key.name)
        remote = settings.southbound
        if self._own and self._own.address == remote:
            remote = self._own.socket
        else:
            await self._hand_certificate_over()
        await in_thread(_keep_name_over_restarts, name)
        return {
            ovs.MANAGED: "true",
            "system-id": name,
            "ovn-remote": remote,
            "ovn-encap-type": "geneve",
            "ovn-encap-ip": wireguard.address_of(self._key.name)
            if settings.is_encrypted
            else address,
        }

    async def _hand_certificate_over(self) -> None:
        """OVN reads the files anew when they change, as at each renewal."""
        pem = self._own.pool_certificate() if self._own else self._kube.transport.credentials.pem
        if not (pem and all(pem) and _is_of(pem.certificate, own_chassis_name(self._key.name))):
            raise Lasting("OVN needs the pool's client certificate: use `poollet join`")
        contents = {"tls.key": pem.key, "tls.crt": pem.certificate, "ca.crt": pem.authority}
        await in_thread(_write_changed, self._folder, contents)
        paths = [str(self._folder / name) for name in contents]
        present = await ovs.find("SSL", "private_key,certificate,ca_cert")
        if [list(row.values()) for row in present] != [paths]:
            await ovs.vsctl("--no-wait", "set-ssl", *paths)

    async def _publish(self, pool: MachinePool, chassis: Chassis) -> None:
        if not chassis.name:
            raise Lasting("the host's Open vSwitch has no system-id, so it is no chassis yet")
        if _concern(pool)[:2] != (str(chassis), "true"):
            metadata = {"annotations": {CHASSIS: str(chassis)}, "labels": {HAS_OVN: "true"}}
            await self._kube.patch(pool, {"metadata": metadata})


def _is_of(certificate: bytes, name: str) -> bool:
    with warnings.catch_warnings(action="ignore"):  # of the name's length
        subject = x509.load_pem_x509_certificate(certificate).subject
    return any(part.value == name for part in subject)


def _concern(pool: MachinePool) -> tuple[object, ...]:
    metadata = pool.metadata
    own = metadata.annotations.get(CHASSIS), metadata.labels.get(HAS_OVN)
    return *own, pool.status.addresses, peer_of(pool).public_key


async def _set(present: dict[str, str], wanted: dict[str, str]) -> None:
    changes = [
        f"external_ids:{name}={ovs.quoted(value)}"
        for name, value in wanted.items()
        if present.get(name, "") != value
    ]
    if changes:
        await ovs.vsctl("--no-wait", "set", "Open_vSwitch", ".", *changes)


async def _raise_mtus(bridge: str, mtu: int) -> None:
    """libvirt gives a tap its bridge's MTU, which unless set is that of the smallest port."""
    own = await ovs.find("Interface", "name", f"name={ovs.quoted(bridge)}", f"mtu_request<{mtu}")
    taps = await ovs.find("Interface", "name", 'external_ids:vm-id!=""', f"mtu<{mtu}")
    for each in (*own, *taps):
        await ovs.vsctl("--if-exists", "set", "Interface", each["name"], f"mtu_request={mtu}")


def _write_changed(folder: Path, contents: dict[str, bytes]) -> None:
    make_dir(folder, PRIVATE)
    for name, content in contents.items():
        path = folder / name
        if not path.exists() or path.read_bytes() != content:
            write_file(path, content)


def _keep_name_over_restarts(name: str) -> None:
    """Open vSwitch's start script sets the name from this file."""
    path = Path(os.environ.get("OVS_SYSCONFDIR", "/etc"), "openvswitch/system-id.conf")
    try:
        if path.exists() and path.read_text().strip() != name:
            path.write_text(f"{name}\n")
    except OSError as error:
        raise Lasting(f"{path} must hold {name}, and can't be written: {error.strerror}") from None
