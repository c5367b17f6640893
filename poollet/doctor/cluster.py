"""Checks of the API: access, kinds and rights."""

import contextlib
import datetime
import itertools
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from poollet.api.compute import OVN_SETTINGS
from poollet.api.core import ConfigMap
from poollet.api.networks.chassis import Settings
from poollet.api.snapshots import BackupTarget
from poollet.base.errors import Fatal, describe
from poollet.credentials.connect import connect
from poollet.doctor.finding import Finding, judge
from poollet.kube.client import Kube
from poollet.kube.errors import ApiError, Denied, NotServed
from poollet.manifests.crds import IRONCORE_KINDS
from poollet.manifests.rbac import NEEDED_BY_AGENT
from poollet.options import BackupOptions
from poollet.serving.client_authorities import published_authorities


async def check_cluster(kubeconfig: Path | None) -> AsyncIterator[Finding]:
    try:
        async with connect(kubeconfig) as kube:
            version = msgspec.json.decode(await kube.transport.request("GET", "/version"))
            yield Finding("ok", "API", f"{kube.transport.server}, {version['gitVersion']}")
            kinds = await _missing_kinds(kube)
            yield judge(
                "CRDs",
                "all kinds are served",
                f"the API does not serve {kinds}" if kinds else "",
                "poollet manifests crds | kubectl apply -f -",
            )
            rights = await _missing_rights(kube)
            yield judge(
                "rights",
                "the agent has all that it needs",
                f"the agent may not {rights}" if rights else "",
                "poollet manifests rbac | kubectl apply -f -, and bind this user to poollet-agent",
            )
            yield await _check_client_certificates(kube)
            yield await _check_narrow_rights(kube)
    except (Fatal, ApiError) as error:
        yield Finding(
            "fault", "API", describe(error), "check --kubeconfig, and the way to its server"
        )


async def check_offsite_backups(options: BackupOptions) -> AsyncIterator[Finding]:
    """Of a standalone host's control plane, while that runs."""
    with contextlib.suppress(Fatal, ApiError):
        async with connect(options.state_dir / "kubeconfig") as kube:
            targets, _ = await kube.list(BackupTarget)
        asking = [each for each in targets if each.spec.control_plane]
        newest = max((each.name for each in options.list_backups()), default="")
        now = datetime.datetime.now(datetime.UTC)
        what = "control plane"
        for target in asking:
            if newest and target.status.has_control_plane_backup(newest, now):
                yield Finding("ok", what, f"its backups reach {target.name}")
            else:
                problem = f"its newest backup has not reached {target}"
                yield Finding("warning", what, problem, "see poollet's log, if that lasts")
        if not asking:
            remedy = "set `controlPlane: true` in a BackupTarget"
            yield Finding("warning", what, "its backups are only on this host", remedy)


async def _check_client_certificates(kube: Kube) -> Finding:
    with contextlib.suppress(Denied):
        if await published_authorities(kube):
            return Finding("ok", "users", "this host accepts the API's client certificates")
    problem = "without --client-ca-file, ssh, logs and their kin refuse users' certificates here"
    return Finding("warning", "users", problem, "poollet manifests rbac | kubectl apply -f -")


async def _check_narrow_rights(kube: Kube) -> Finding:
    problems = []
    if await kube.may("list", "", "secrets"):
        problems.append("whoever steals this host reads every Secret of the cluster")
    if not await kube.may("list", "", "namespaces"):
        problems.append("it can't tell tenants from the operator, so all use its images and logins")
    remedy = (
        "use `poollet join`, poollet's controller and `poollet manifests rbac`. "
        "Under IronCore, its own role for hosts forbids better"
    )
    good = "open only this host's Machines"
    return judge("credentials", good, "; ".join(problems), remedy, is_fault=False)


async def published_ovn_settings(kubeconfig: Path | None) -> Settings | None:
    with contextlib.suppress(Fatal, ApiError):  # `check_cluster` tells
        async with connect(kubeconfig) as kube:
            if published := await kube.get(ConfigMap, OVN_SETTINGS):
                return Settings.read(published)
    return None


async def _missing_kinds(kube: Kube) -> str:
    missing = []
    for kind in IRONCORE_KINDS:
        try:
            listed = await kube.transport.request("GET", f"/apis/{kind.API_VERSION}")
        except NotServed:
            listed = b'{"resources": []}'
        if all(each["name"] != kind.PLURAL for each in msgspec.json.decode(listed)["resources"]):
            missing.append(kind.PLURAL)
    return ", ".join(missing)


async def _missing_rights(kube: Kube) -> str:
    missing = []
    for namespace, rules in NEEDED_BY_AGENT.items():
        for rule in rules:
            for name, verb in itertools.product(rule["resources"], rule["verbs"]):
                resource, _, subresource = name.partition("/")
                if not await kube.may(verb, rule["apiGroups"][0], resource, subresource, namespace):
                    missing.append(f"{verb} {name}")
    return ", ".join(missing[:6]) + (f" and {len(missing) - 6} more" if len(missing) > 6 else "")
