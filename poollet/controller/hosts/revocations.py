"""The pools that an operator has revoked."""

from collections.abc import Callable

from poollet.api.meta import Key, LabelSelector
from poollet.api.rights import REVOKED_LABEL, AdmissionPolicy, revocation_name
from poollet.controller.framework.cluster import Cluster
from poollet.kube.client import Scope


class Revocations:
    """`changed` hears of a pool's name."""

    def __init__(self, cluster: Cluster, changed: Callable[[str], None] = lambda _: None) -> None:
        self._policies = cluster.watch(
            AdmissionPolicy,
            lambda change: changed(change.subject.name.removeprefix(revocation_name(""))),
            Scope(labels=str(LabelSelector(match_labels=REVOKED_LABEL))),
        )

    def has(self, pool_name: str) -> bool:
        return self._policies.get(Key("", revocation_name(pool_name))) is not None
