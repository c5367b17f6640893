"""What Kubernetes' own roles and quotas mean for our kinds."""

from collections.abc import Iterator

from poollet.api.compute import Machine
from poollet.api.dns import DNSRecord
from poollet.api.fleets import MachineDeployment, MachineSet
from poollet.api.ipam import Prefix
from poollet.api.networking import Network, NetworkInterface
from poollet.api.storage import Volume
from poollet.manifests.build import Manifest, policy, resource
from poollet.manifests.rbac import READ, allow

_KINDS = (
    Machine,
    NetworkInterface,
    Network,
    Volume,
    Prefix,
    MachineSet,
    MachineDeployment,
    DNSRecord,
)
_FLEETS = (MachineSet, MachineDeployment)
_WRITE = "create update patch delete deletecollection"


def user_roles() -> Iterator[Manifest]:
    """They add our kinds to the roles view, edit and admin. No status can be written by them."""
    reading = [allow(READ, kind) for kind in _KINDS]
    reading += [allow("get", kind, "scale") for kind in _FLEETS]
    writing = [allow(_WRITE, kind) for kind in _KINDS]
    writing += [allow("update patch", kind, "scale") for kind in _FLEETS]
    for role, rules in (("view", reading), ("edit", writing)):
        labels = {f"rbac.authorization.k8s.io/aggregate-to-{role}": "true"}
        version = "rbac.authorization.k8s.io/v1"
        yield resource(version, "ClusterRole", f"poollet-{role}", labels=labels, rules=rules)
    yield from _provider_id_is_the_operators()


def _provider_id_is_the_operators() -> Iterator[Manifest]:
    """It chooses a libvirt network, or another Network's tunnel."""
    before = "(oldObject == null ? '' : oldObject.?spec.?providerID.orValue(''))"
    after = "object.?spec.?providerID.orValue('')"
    may_write_status = (
        f"authorizer.group('{Network.group()}').resource('networks').subresource('status')"
        ".namespace(request.namespace).check('patch').allowed()"
    )
    validation = {
        "expression": f"{after} == '' || {after} == {before} || {may_write_status}",
        "message": "only who may write a Network's status can set its providerID",
        "reason": "Forbidden",
    }
    yield from policy(
        "poollet-provider-id", [_writes_to(Network.group(), "networks")], [validation]
    )


def countable_quotas_only() -> Iterator[Manifest]:
    """For a cluster without pods, on which Kubernetes would take other quotas and ignore them."""
    is_count = "name.startsWith('count/') || name in ['secrets', 'configmaps', 'resourcequotas']"
    validation = {
        "expression": f"object.?spec.?hard.orValue({{}}).all(name, {is_count})",
        "message": "only counts are enforced here, such as count/machines.compute.ironcore.dev",
    }
    yield from policy("poollet-countable-quotas", [_writes_to("", "resourcequotas")], [validation])


def _writes_to(group: str, plural: str) -> Manifest:
    operations = ["CREATE", "UPDATE"]
    return {
        "apiGroups": [group],
        "apiVersions": ["*"],
        "operations": operations,
        "resources": [plural],
    }
