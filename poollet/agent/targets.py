"""From a BackupTarget and its Secret to what the runtime needs to reach it."""

from iri.service import Refused
from iri.v1alpha1 import extension_pb2 as extension
from poollet.api.core import Secret
from poollet.api.meta import Key
from poollet.api.snapshots import BackupTarget
from poollet.kube.client import Kube


def target_message(target: BackupTarget, secret: Secret | None, namespace: str) -> extension.Target:
    """Raises `Refused` if that namespace can't use it."""
    if not target.allows(namespace):
        raise Refused(f"{target} does not list the namespace {namespace}")
    if not secret:
        raise Refused(f"the Secret of {target} does not exist")
    return extension.Target(repository=target.spec.repository, environment=secret.data)


async def find_target(kube: Kube, name: str, namespace: str) -> extension.Target:
    target = await kube.get(BackupTarget, Key("", name))
    if not target:
        raise Refused(f"there is no BackupTarget {name}")
    return target_message(target, await kube.get(Secret, target.secret_key), namespace)
