"""Options that are given, but that others leave without effect.

They give a warning and no refusal, since one config file serves all commands.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import fields

from poollet.base.errors import Fatal
from poollet.base.options import StateOptions, option
from poollet.cli.settings import Settings
from poollet.options import (
    BackupOptions,
    ElectionOptions,
    IdentityOptions,
    MonitoringOptions,
    OvnOptions,
    RunOptions,
    ServerOptions,
)
from poollet.runtime.options import RuntimeOptions

_WITHOUT_MEANING = """
    burst channel-capacity dial-timeout machine-runtime-socket-discovery-timeout mcm-sync-timeout
    pprof-bind-address qps relist-threshold shutdown-timeout zap-encoder zap-log-level
    zap-stacktrace-level zap-time-encoding apinet-burst apinet-qps
    event-list-watch-source-resync-duration gc-resync-interval machine-event-resync-interval
    servers-health-check-gracefultimeout servers-metrics-gracefultimeout
"""
_SWITCHES_WITHOUT_MEANING = "enable-http2 zap-devel"
# Ignored, each would send traffic another way, or under another identity, than the operator chose.
_REFUSED = {
    "egress-selector-config": "use a kubeconfig's proxy-url",
    "apinet-egress-selector-config": "use a kubeconfig's proxy-url",
    "apinet-bootstrap-kubeconfig": "give --apinet-kubeconfig",
    "apinet-kubeconfig-secret-name": "mount the Secret, and give --apinet-kubeconfig",
    "apinet-kubeconfig-secret-namespace": "mount the Secret, and give --apinet-kubeconfig",
    "apinet-rotate-certificates": "renew --apinet-kubeconfig by other means",
}
_SWITCHES = [*_SWITCHES_WITHOUT_MEANING.split(), "apinet-rotate-certificates"]

UpstreamFlags = dataclasses.make_dataclass(
    "UpstreamFlags",
    [
        (
            name.replace("-", "_"),
            bool if name in _SWITCHES else str,
            option(False if name in _SWITCHES else "", None, ""),
        )
        for name in [*_WITHOUT_MEANING.split(), *_SWITCHES_WITHOUT_MEANING.split(), *_REFUSED]
    ],
)


def idle_in_run(settings: Settings) -> Iterator[str]:
    how = settings.get(RunOptions)
    if how.standalone:
        yield from _idle(settings, IdentityOptions, "", "with --standalone")
        if not how.standalone_ovn:
            yield from idle_in_controller(settings)
    else:
        yield from _idle(settings, BackupOptions, "", "without --standalone")
        yield from _idle(settings, RunOptions, "standalone-", "without --standalone")
        yield from _idle(settings, OvnOptions, "", "without --standalone: it is the controller's")
    if how.machine_runtime_endpoint:
        yield from _idle(settings, RuntimeOptions, "", "with --machine-runtime-endpoint")
    else:
        yield from idle_in_runtime(settings)
    if not settings.get(IdentityOptions).kubeconfig_secret_name:
        why = "without --kubeconfig-secret-name"
        yield from _idle(settings, IdentityOptions, "kubeconfig-secret-namespace", why)
    server = settings.get(ServerOptions)
    if server.cert_dir:
        yield from _idle(settings, ServerOptions, "hostname-override", "with --cert-dir")
    if server.insecure_disable_auth:
        yield from _idle(settings, ServerOptions, "anonymous", "with --insecure-disable-auth")
    if not settings.get(ElectionOptions).leader_elect:
        yield from _idle(settings, ElectionOptions, "leader-election-", "without --leader-elect")
    yield from _idle_for_metrics(settings)


def idle_in_controller(settings: Settings) -> Iterator[str]:
    if not settings.get(OvnOptions).ovn_northbound:
        yield from _idle(settings, OvnOptions, "", "without --ovn-northbound or --standalone-ovn")


def idle_in_runtime(settings: Settings) -> Iterator[str]:
    options = settings.get(RuntimeOptions)
    if "bridge" not in options.network_plugins:
        yield from _idle(
            settings, RuntimeOptions, "bridge-", "on new NICs without the bridge plug-in"
        )
    if "apinet" not in options.network_plugins:
        yield from _idle(
            settings, RuntimeOptions, "apinet-", "on new NICs without the apinet plug-in"
        )
    if options.libvirt_socket:
        yield from _idle(settings, RuntimeOptions, "libvirt-address", "with --libvirt-socket")
    if options.enable_hugepages:
        yield from _idle(settings, RuntimeOptions, "reserved-memory", "with --enable-hugepages")


def _idle_for_metrics(settings: Settings) -> Iterator[str]:
    options = settings.get(MonitoringOptions)
    if not (options.metrics_bind_address and options.metrics_secure):
        yield from _idle(settings, MonitoringOptions, "metrics-cert-", "unless metrics use TLS")
    elif not options.metrics_cert_path:
        yield from _idle(
            settings, MonitoringOptions, "metrics-cert-", "without --metrics-cert-path"
        )


def _idle(settings: Settings, declared: type, prefix: str, why: str) -> Iterator[str]:
    shared = {each.name.replace("_", "-") for each in fields(StateOptions)}
    for name in settings.given(declared):
        if name.startswith(prefix) and name not in shared:
            yield f"--{name} has no effect {why}"


def check_upstream_flags(settings: Settings) -> list[str]:
    """Gives a warning for each that is ignored."""
    given = settings.given(UpstreamFlags)
    values: object = settings.get(UpstreamFlags)
    for name, way_out in _REFUSED.items():
        if getattr(values, name.replace("-", "_")):
            raise Fatal(f"--{name} can't be honoured, and is not safe to ignore: {way_out}")
    return [f"--{name} has no meaning here, and is ignored" for name in given]
