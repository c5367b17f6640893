"""Gives each Machine of a set its own first-boot Secret."""

import asyncio
import functools
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from poollet.api import fieldpath
from poollet.api.compute import DEFAULT_IGNITION_KEY, Machine
from poollet.api.core import Secret
from poollet.api.fleets import Bootstrap, MachineSet, Value
from poollet.api.meta import Need, Object, ObjectMeta, metadata_of
from poollet.controller.apply import MANAGED_BY, Outcome, Parents, owner_uid
from poollet.controller.cluster import Cluster
from poollet.controller.fleets.templates import BadDocument, Template, expand, parse
from poollet.kube.client import Scope
from poollet.kube.informer import Change, Index, Informer

_NAME = "bootstrap"
_PARSER = ThreadPoolExecutor(1)  # a large document takes seconds, which the Lease does not have


class _Missing(Exception):
    def __init__(self, need: Need, why: str) -> None:
        super().__init__(f"{need} {why}")
        self.need = need


def secret_name(machine_name: str) -> str:
    return f"{machine_name}-bootstrap"


async def flaw_in(bootstrap: Bootstrap) -> str:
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
    def __init__(self, cluster: Cluster, sets: Informer[MachineSet]) -> None:
        self._kube = cluster.kube
        self._sets = sets
        self._of_set: Index[Machine] = Index(owner_uid)
        # Without their data, which for a large fleet is hundreds of megabytes.
        only_ours = {metadata_of(Secret): Scope(labels=f"{MANAGED_BY}={_NAME}")}
        self._machines = Parents(cluster, _NAME, Machine, only_ours, self._secret)
        cluster.watch(Machine, self._of_set.update)
        cluster.watch(MachineSet, self._set_changed)

    async def _secret(self, machine: Machine, made: list[Object]) -> Outcome:
        """A guest reads it once, so it is made once."""
        name = secret_name(machine.name)
        ref = machine.spec.ignition_ref
        owner = machine.controller
        fleet = self._sets.get(machine.neighbour(owner.name)) if owner else None
        bootstrap = fleet.spec.bootstrap if fleet and machine.is_controlled_by(fleet) else None
        if made or not (bootstrap and ref and ref.name == name):
            return Outcome(made)
        values: dict[str, str] = {}
        try:
            for each in bootstrap.values:
                value = await self._value(each, machine, values)
                if value is not None:
                    values[each.name] = value
            data = {DEFAULT_IGNITION_KEY: await _rendered(bootstrap.document, values)}
        except _Missing as missing:
            return Outcome(problems=[f"its bootstrap waits: {missing}"], needs=[missing.need])
        except BadDocument as error:
            return Outcome(problems=[f"its bootstrap document can't be used: {error}"], again_in=60)
        return Outcome(
            [Secret(metadata=ObjectMeta(name=name, labels={MANAGED_BY: _NAME}), data=data)]
        )

    async def _value(self, value: Value, machine: Machine, earlier: dict[str, str]) -> str | None:
        source = value.value_from
        if source and source.field_ref:
            return fieldpath.extract(machine.metadata, source.field_ref.field_path)
        if not (source and (ref := source.secret_key_ref)):
            return expand(value.value, earlier)
        need = Need(Secret, machine.neighbour(ref.name))
        secret = await self._kube.get(Secret, need.key)
        if secret and ref.key in secret.data:
            try:
                return secret.data[ref.key].decode()
            except UnicodeDecodeError:
                raise _Missing(need, f'has no UTF-8 text under "{ref.key}"') from None
        if ref.optional:
            return None
        raise _Missing(need, f'has no key "{ref.key}"' if secret else "does not exist")

    def _set_changed(self, change: Change[MachineSet]) -> None:
        if not change.before or change.before.spec.bootstrap != change.subject.spec.bootstrap:
            for machine in self._of_set[change.subject.uid]:
                self._machines.wake(machine.key)
