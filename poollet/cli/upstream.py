"""Flags of IronCore's programs that mean nothing here, taken so that their unit files work."""

import dataclasses

from poollet.base.errors import Fatal
from poollet.base.options import option
from poollet.cli.settings import Settings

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


def check_upstream_flags(settings: Settings) -> list[str]:
    """Gives a warning for each that is ignored."""
    given = settings.given(UpstreamFlags)
    values: object = settings.get(UpstreamFlags)
    for name, way_out in _REFUSED.items():
        if getattr(values, name.replace("-", "_")):
            raise Fatal(f"--{name} can't be honoured, and is not safe to ignore: {way_out}")
    return [f"--{name} has no meaning here, and is ignored" for name in given]
