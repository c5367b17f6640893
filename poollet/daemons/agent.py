"""poollet run"""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from iri.client import GrpcRuntime
from poollet.agent.images import ClusterImages
from poollet.agent.machine.reconciler import MachineReconciler
from poollet.agent.machine.reporting.explain import explain
from poollet.agent.migrations.reconciler import MigrationReconciler
from poollet.agent.peers.reconciler import Peers
from poollet.agent.pool.addresses import pool_addresses
from poollet.agent.pool.cloud_networks import until_cluster_has_ovn
from poollet.agent.pool.init import MachinePoolInit
from poollet.agent.pool.reconciler import MachinePoolReconciler
from poollet.agent.restores.reconciler import RestoreReconciler
from poollet.agent.server.access import Access
from poollet.agent.server.announce import announce_certificate
from poollet.agent.server.console import ConsoleProxy
from poollet.agent.server.diagnostics import Diagnostics
from poollet.agent.server.images import ImageServer
from poollet.agent.server.stored import Stored
from poollet.agent.server.trash import TrashServer
from poollet.agent.snapshots.reconciler import SnapshotReconciler
from poollet.api.compute import Machine
from poollet.api.explanation import Explanation
from poollet.base.errors import Fatal
from poollet.base.files import PRIVATE, make_dir, sole_user
from poollet.base.http import listening, why_not_listen
from poollet.base.tasks import background, together
from poollet.daemons.access import leading, pool_access
from poollet.daemons.admin import admin_routes
from poollet.daemons.monitoring import monitored
from poollet.daemons.process import notify
from poollet.images.cache import ImageCache
from poollet.kube.client import Kube
from poollet.kube.retries import patiently
from poollet.options import (
    AgentOptions,
    BackupOptions,
    ChassisOptions,
    ElectionOptions,
    IdentityOptions,
    MonitoringOptions,
    OvnOptions,
    RunOptions,
    ServerOptions,
)
from poollet.runtime.options import RuntimeOptions
from poollet.serving.client_authorities import following_the_cluster
from poollet.serving.health import Health
from poollet.serving.tls import ServingTls, own_certificate

if TYPE_CHECKING:
    from poollet.controlplane.control_plane import ControlPlane

_LEADER_LEASE = "bfafcebe.ironcore.dev"  # machinepoollet's, so that the two never lead together


@dataclass(frozen=True)
class HostSettings:
    """All options of `poollet run`, by group."""

    agent: AgentOptions
    how: RunOptions
    identity: IdentityOptions
    election: ElectionOptions
    server: ServerOptions
    monitoring: MonitoringOptions
    runtime: RuntimeOptions
    backups: BackupOptions
    ovn: OvnOptions = field(default_factory=OvnOptions)
    chassis: ChassisOptions = field(default_factory=ChassisOptions)


async def run_host(settings: HostSettings, flags: Mapping[str, object]) -> None:
    """`flags` are told to `poollet doctor`, which can't see our command line."""
    options = settings.agent
    how = settings.how
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        health = Health()
        control_plane = None
        identity = settings.identity
        stack.enter_context(sole_user(make_dir(options.private_dir, PRIVATE)))
        hosts = [each.address for each in pool_addresses(options)]
        if how.standalone:
            from poollet.controlplane.control_plane import ControlPlane

            control_plane = ControlPlane(
                settings.backups,
                how.standalone_address,
                hosts,
                _controller_flags(settings),
                with_ovn=how.standalone_ovn,
            )
            identity = IdentityOptions(kubeconfig=control_plane.kubeconfig)
        kube, has_credentials = await enter(pool_access(identity, options))
        tls = _serving_tls(
            settings, hosts, control_plane.folder / "ca.crt" if control_plane else None
        )
        runtime = await enter(GrpcRuntime(how.machine_runtime_endpoint or options.runtime_socket))

        init = MachinePoolInit(
            kube, options, on_initialized=lambda: notify(f"READY=1\nSTATUS={status()}")
        )
        pool = MachinePoolReconciler(kube, runtime, options)
        machines = MachineReconciler(kube, runtime, options)
        peers = Peers(kube, runtime, options)
        migrations = MigrationReconciler(kube, runtime, options)
        snapshots = SnapshotReconciler(kube, runtime, options.pool_name)
        restores = RestoreReconciler(kube, runtime, options.pool_name)
        health.watch_over(
            [each.queue for each in (pool, machines, migrations, snapshots, restores)]
        )
        health.ready["registered"] = lambda: not init.waiting_for
        health.ready["api"] = lambda: kube.transport.answers
        health.ready["runtime"] = lambda: pool.runtime_answers

        measure = None
        if not how.machine_runtime_endpoint:
            from poollet.daemons.runtime import running_runtime

            own = running_runtime(
                settings.runtime, options.runtime_socket, kube, health, confirming=True
            )
            measure = await enter(own)

        def status() -> str:
            if init.waiting_for:
                return f"waiting to register pool {options.pool_name}: {init.waiting_for}"
            problem = f"; failing: {', '.join(failing)}" if (failing := health.unready()) else ""
            return f"pool {options.pool_name} has {pool.machine_count} Machines{problem}"

        async def explain_here(machine: Machine) -> Explanation:
            refusals = machines.reporter.refusals(machine.key)
            return await explain(kube, runtime, options, machine, refusals)

        await enter(monitored(settings.monitoring, health, status, measure, kube, tls))
        local = admin_routes(kube, options, explain_here, flags)
        local += ClusterImages(kube, options.pool_name).routes()
        if control_plane:
            from poollet.controlplane.opening import Opening

            opening = Opening(control_plane, how, options.pool_name, _shared_options(settings))
            local += opening.routes()
            await enter(background(opening.restart_when_done()))
        await enter(listening(local, options.admin_socket, "--state-dir"))
        access = Access(kube, runtime, options.pool_name, settings.server)
        routes = ConsoleProxy(access, runtime, settings.server).routes()
        routes += Diagnostics(access, runtime, explain_here).routes()
        routes += Stored(access, runtime).routes()
        routes += TrashServer(access, runtime).routes()
        routes += ImageServer(access, runtime, ImageCache(settings.runtime)).routes()
        await enter(listening(routes, options.address, "--address", tls.context))
        if control_plane:
            await enter(control_plane.running(kube))
            if how.standalone_ui_address:
                await enter(control_plane.web_console(how).running(restart=True))
        await has_credentials.wait()
        await enter(leading(settings.election, kube, _LEADER_LEASE))
        await enter(following_the_cluster(kube, tls))
        await init.run()
        announce = announce_certificate(kube, options.pool_name, tls)
        await together(
            _label_the_only_member(kube, options.pool_name, control_plane),
            pool.run(),
            machines.run(),
            migrations.run(),
            snapshots.run(),
            restores.run(),
            tls.follow_files(),
            announce,
            peers.run(),
            _be_a_chassis(kube, settings, control_plane),
        )


async def _label_the_only_member(
    kube: Kube, name: str, control_plane: "ControlPlane | None"
) -> None:
    if control_plane and not control_plane.membership:
        from poollet.controlplane.member import label_voters

        await patiently(lambda: label_voters(kube, [name]), "labelling the pool")


async def _be_a_chassis(
    kube: Kube, settings: HostSettings, control_plane: "ControlPlane | None"
) -> None:
    await until_cluster_has_ovn(kube)
    from poollet.agent.chassis.reconciler import ChassisReconciler, OwnDatabase

    own = None
    if control_plane and (ovn := control_plane.ovn):
        certificate = partial(control_plane.certificates.of_pool, settings.agent.pool_name)
        own = OwnDatabase(ovn.southbound, ovn.public_southbound, certificate)
    await ChassisReconciler(kube, settings.agent, settings.chassis, own).run()


def _controller_flags(settings: HostSettings) -> list[str]:
    """What the embedded controller takes from its host's options."""
    images = settings.runtime
    flags = [
        *(f"--insecure-registry={each}" for each in images.insecure_registry),
        *(f"--image-sources={each}" for each in images.image_sources),
        *(f"--image-local-addresses={each}" for each in images.image_local_addresses),
    ]
    if address := settings.how.standalone_metrics_address:
        if cause := why_not_listen(address):
            raise Fatal(f"--standalone-metrics-address {address}: {cause}")
        flags.append(f"--metrics-bind-address={address}")
        flags.append(f"--metrics-secure={str(settings.monitoring.metrics_secure).lower()}")
    return flags + _ovn_flags(settings.ovn, is_embedded=settings.how.standalone_ovn)


def _shared_options(settings: HostSettings) -> dict[str, object]:
    """Those of the controller that are not the default. Any member's may come to lead."""
    images = "insecure_registry", "image_sources", "image_local_addresses"
    shared: dict[str, object] = {}
    for options, names in (
        (settings.runtime, images),
        (settings.how, ("standalone_ovn",)),
        (settings.ovn, [each.name for each in fields(OvnOptions)]),
    ):
        defaults = type(options)()
        for name in names:
            if (value := getattr(options, name)) != getattr(defaults, name):
                is_list = isinstance(value, list | tuple)
                text = str(value).lower() if isinstance(value, bool) else str(value)
                shared[name.replace("_", "-")] = list(map(str, value)) if is_list else text
    return shared


def _ovn_flags(ovn: OvnOptions, *, is_embedded: bool) -> list[str]:
    own = {
        "northbound": ovn.ovn_northbound,
        "southbound": ovn.ovn_southbound,
        "tls-dir": ovn.ovn_tls_dir,
    }
    flags = [f"--ovn-{name}={value}" for name, value in own.items() if value]
    if is_embedded and flags:
        raise Fatal(f"give either --standalone-ovn or {flags[0].partition('=')[0]}")
    if not (is_embedded or ovn.ovn_northbound):
        return []
    if not is_embedded:
        ovn.check_encryption()
    encryption = str(ovn.ovn_encryption).lower()
    return [*flags, f"--ovn-encryption={encryption}", f"--ovn-link-mtu={ovn.ovn_link_mtu}"]


def _serving_tls(
    settings: HostSettings, hosts: list[str], own_authority: Path | None
) -> ServingTls:
    server = settings.server
    if server.cert_dir:
        certificate = server.cert_dir / "tls.crt"
        key = server.cert_dir / "tls.key"
    else:
        hosts = [*hosts, *filter(None, [server.hostname_override])]
        certificate = key = own_certificate(settings.agent.private_dir / "serving.pem", hosts)
    return ServingTls(certificate, key, server.client_ca_file or own_authority)
