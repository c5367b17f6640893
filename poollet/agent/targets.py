"""From a BackupTarget and its Secret to what the runtime needs to reach it."""

from iri.service import Refused
from iri.v1alpha1 import extension_pb2 as extension
from poollet.agent.secrets import once_granted
from poollet.api.core import Secret
from poollet.api.meta import Key
from poollet.api.snapshots import BackupTarget
from poollet.kube.client import Kube
from poollet.kube.errors import Denied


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
    secret = None
    if target.allows(namespace):
        try:
            secret = await once_granted(lambda: kube.get(Secret, target.secret_key))
        except Denied as error:
            raise Refused(f"the Secret of {target} can't be read: {error}") from None
    return target_message(target, secret, namespace)
