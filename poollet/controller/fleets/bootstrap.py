"""Gives each Machine of a fleet its own first-boot Secret."""

import asyncio
import functools
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from poollet.api.bootstrap import Bootstrap
from poollet.api.compute import DEFAULT_IGNITION_KEY, Machine
from poollet.api.core import Secret
from poollet.api.meta import Object, ObjectMeta, metadata_of
from poollet.controller.fleets.naming import BOOTSTRAP_SUFFIX
from poollet.controller.fleets.owners import OWNER_KINDS, Owners
from poollet.controller.fleets.templates import BadDocument, Template, parse
from poollet.controller.fleets.values import Missing, Values, needs_a_group
from poollet.controller.framework.builder import changes
from poollet.controller.framework.cluster import Cluster
from poollet.controller.framework.parents import MANAGED_BY, Outcome, Parents
from poollet.kube.client import Scope

_NAME = "bootstrap"
_PARSER = ThreadPoolExecutor(1)  # a large document takes seconds, which the Lease does not have


async def validation_error_in(bootstrap: Bootstrap, *, is_group: bool) -> str:
    for value in bootstrap.values:
        if not is_group and needs_a_group(value):
            return f"its bootstrap value {value.name} is only for a MachineGroup"
    try:
        await _rendered(bootstrap.document, {})
    except BadDocument as error:
        return f"its bootstrap document can't be used: {error.with_traceback(None)}"
    return ""


async def _rendered(document: str, values: Mapping[str, str]) -> bytes:
    template = await asyncio.shield(asyncio.wrap_future(_parsed(document)))
    return template.fill(values)


@functools.lru_cache(64)
def _parsed(document: str) -> Future[Template]:
    return _PARSER.submit(parse, document)


class Bootstraps:
    """The controller of those Secrets."""

    def __init__(self, cluster: Cluster) -> None:
        self._values = Values(cluster)
        # Without their data, which for a large fleet is hundreds of megabytes.
        only_ours = {metadata_of(Secret): Scope(labels=f"{MANAGED_BY}={_NAME}")}
        self._owners = cluster.shared(Owners)
        controller = Parents(cluster, _NAME, Machine, only_ours, self._secret).controller
        for kind in OWNER_KINDS.values():
            controller.watches(
                kind, self._owners.keys_of_machines, changes(lambda owner: owner.spec.bootstrap)
            )

    async def _secret(self, machine: Machine, made: list[Object]) -> Outcome:
        """A guest reads it once, so it is made once."""
        ref = machine.spec.ignition_ref
        owner = self._owners.owner_of(machine)
        bootstrap = owner.spec.bootstrap if owner else None
        if made or not (owner and bootstrap and ref and ref.name.endswith(BOOTSTRAP_SUFFIX)):
            return Outcome(made)
        try:
            values = await self._values.of(machine, owner, bootstrap.values)
            data = {DEFAULT_IGNITION_KEY: await _rendered(bootstrap.document, values)}
        except Missing as missing:
            return Outcome(problems=[f"its bootstrap waits: {missing}"], needs=[missing.need])
        except BadDocument as error:
            return Outcome(problems=[f"its bootstrap document can't be used: {error}"], again_in=60)
        metadata = ObjectMeta(name=ref.name, labels={MANAGED_BY: _NAME})
        return Outcome([Secret(metadata=metadata, data=data)])
