"""The values that go into one Machine's first-boot document."""

import datetime
import secrets
import string
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from poollet.api import fieldpath
from poollet.api.bootstrap import (
    AUTHORITY_CERTIFICATE,
    AUTHORITY_KEY,
    RANDOM_KEY,
    Certificate,
    ClassRef,
    GroupRef,
    RandomKey,
    SecretKeyRef,
    Value,
)
from poollet.api.compute import Machine, MachineClass
from poollet.api.core import Secret
from poollet.api.fleets import MachineGroup, member_number
from poollet.api.meta import Key, Need, Object
from poollet.api.networks.networking import NetworkInterface
from poollet.api.networks.services import LoadBalancer
from poollet.api.quantity import whole
from poollet.base.pki import Identity, key_pem
from poollet.controller.fleets.members import new_member
from poollet.controller.fleets.naming import TEMPLATE_HASH
from poollet.controller.fleets.owners import Owner
from poollet.controller.fleets.templates import BadDocument, expand
from poollet.controller.framework.cluster import Cluster
from poollet.kube.client import named

T = TypeVar("T", bound=Object)


class Missing(Exception):
    """A value can't be had yet."""

    def __init__(self, need: Need, why: str) -> None:
        super().__init__(f"{need} {why}")
        self.need = need


def needs_a_group(value: Value) -> bool:
    source = value.value_from
    if source and source.member_ref:
        return source.member_ref.field == "number"
    return bool(source and source.group_ref and not source.group_ref.name)


class Values:
    """Looks each value up at its source."""

    def __init__(self, cluster: Cluster) -> None:
        self._kube = cluster.kube
        self._nics = cluster.watch(NetworkInterface)

    async def of(self, machine: Machine, owner: Owner, wanted: Sequence[Value]) -> dict[str, str]:
        values: dict[str, str] = {}
        for each in wanted:
            value = await self._value(each, machine, owner, values)
            if value is not None:
                values[each.name] = value
        return values

    async def _value(
        self, value: Value, machine: Machine, owner: Owner, earlier: Mapping[str, str]
    ) -> str | None:
        source = value.value_from
        if not source:
            return expand(value.value, earlier)
        if source.field_ref:
            return fieldpath.extract(machine.metadata, source.field_ref.field_path)
        if source.secret_key_ref:
            return await self._from_secret(machine, source.secret_key_ref)
        if source.member_ref:
            return await self._of_member(machine, source.member_ref.field)
        if source.group_ref:
            return await self._members(owner, source.group_ref)
        if source.class_ref:
            return await self._amount(machine, source.class_ref)
        if source.load_balancer_ref:
            return await self._balancers_address(machine.neighbour(source.load_balancer_ref.name))
        if source.random_key:
            return await self._random_key(owner, source.random_key)
        if source.authority:
            authority = await self._authority(owner, source.authority.secret)
            return (
                authority.pem if source.authority.with_key else authority.certificate_pem
            ).decode()
        assert source.certificate
        return await self._certificate(machine, owner, source.certificate, earlier)

    async def _from_secret(self, machine: Machine, ref: SecretKeyRef) -> str | None:
        key = machine.neighbour(ref.name)
        secret = await self._kube.get(Secret, key)
        if ref.optional and not (secret and ref.key in secret.data):
            return None
        if not secret:
            raise Missing(Need(Secret, key), "does not exist")
        return _text_in(secret, ref.key)

    async def _of_member(self, machine: Machine, field: str) -> str:
        if field == "number":
            return str(member_number(machine))
        addresses = await self._addresses(machine)
        if not addresses:
            raise BadDocument(f"a value is the address of {machine.name}, whose NICs have none")
        return addresses[0] if field == "address" else ",".join(addresses)

    async def _members(self, owner: Owner, ref: GroupRef) -> str:
        group = await self._existing(MachineGroup, owner.neighbour(ref.name or owner.name))
        texts = []
        for number in range(group.spec.replicas):
            own = {"name": group.member_name(number), "number": str(number)}
            if "$(address)" in ref.each:
                own["address"] = await self._of_member(new_member(group, number), "address")
            texts.append(expand(ref.each, own))
        return ref.separator.join(texts)

    async def _addresses(self, machine: Machine) -> list[str]:
        addresses = []
        for entry in machine.spec.network_interfaces:
            key = machine.neighbour(machine.object_name(entry))
            nic = self._nics.get(key)
            if not (nic and _has_its_addresses(nic)):  # the watch that woke us may be ahead
                nic = await self._kube.get(NetworkInterface, key)
            if not (nic and _has_its_addresses(nic)):
                raise Missing(Need(NetworkInterface, key), "has no addresses yet")
            addresses += nic.status.ips
        return addresses

    async def _amount(self, machine: Machine, ref: ClassRef) -> str:
        key = Key("", ref.name or machine.spec.machine_class_ref.name)
        machine_class = await self._existing(MachineClass, key)
        if machine_class.validation_error:
            raise Missing(Need(MachineClass, key), "can't be used")
        if ref.resource not in machine_class.capabilities and "/" not in ref.resource:
            raise BadDocument(f'a class has cpu, memory and devices, but no "{ref.resource}"')
        amount = whole(machine_class.capabilities.get(ref.resource, 0))
        return str(amount >> 20 if ref.resource == "memory" else amount)

    async def _balancers_address(self, key: Key) -> str:
        balancer = await self._existing(LoadBalancer, key)
        if not balancer.status.ips:
            raise Missing(Need(LoadBalancer, key), "has no address yet")
        return balancer.status.ips[0]

    async def _random_key(self, owner: Owner, ref: RandomKey) -> str:
        def generate() -> dict[str, bytes]:
            characters = string.ascii_lowercase + string.digits
            text = "".join(secrets.choice(characters) for _ in range(ref.length))
            return {RANDOM_KEY: text.encode()}

        return _text_in(await self._generated_once(owner, ref.secret, generate), RANDOM_KEY)

    async def _authority(self, owner: Owner, name: str) -> Identity:
        def generate() -> dict[str, bytes]:
            new = Identity.authority(name)
            return {AUTHORITY_CERTIFICATE: new.certificate_pem, AUTHORITY_KEY: key_pem(new.key)}

        secret = await self._generated_once(owner, name, generate)
        pem = "\n".join(_text_in(secret, key) for key in (AUTHORITY_CERTIFICATE, AUTHORITY_KEY))
        try:
            return Identity.parse(pem.encode())
        except ValueError:
            raise Missing(Need(Secret, secret.key), "has no certificate with an EC key") from None

    async def _certificate(
        self, machine: Machine, owner: Owner, ref: Certificate, earlier: Mapping[str, str]
    ) -> str:
        authority = await self._authority(owner, ref.authority)
        addresses = await self._addresses(machine)
        hosts = [machine.name, *addresses, *(expand(host, earlier) for host in ref.hosts)]
        name = expand(ref.common_name, earlier) or machine.name
        lifetime = datetime.timedelta(days=ref.days)
        try:
            return authority.issue(name, ref.organization, hosts, lifetime).pem.decode()
        except ValueError:
            raise BadDocument(
                "a certificate's hosts must be addresses, or names in ASCII"
            ) from None

    async def _generated_once(
        self, owner: Owner, name: str, generate: Callable[[], dict[str, bytes]]
    ) -> Secret:
        """It has no owner, since other fleets may use it. Of two that race, one gets a conflict."""
        key = owner.neighbour(name)
        if present := await self._kube.get(Secret, key):
            return present
        labels = dict(owner.spec.template.metadata.labels)
        labels.pop(TEMPLATE_HASH, None)
        return await self._kube.create(Secret(metadata=named(key, labels=labels), data=generate()))

    async def _existing(self, kind: type[T], key: Key) -> T:
        if found := await self._kube.get(kind, key):
            return found
        raise Missing(Need(kind, key), "does not exist")


def _has_its_addresses(nic: NetworkInterface) -> bool:
    return len(nic.status.ips) >= len(nic.spec.ips or ())


def _text_in(secret: Secret, key: str) -> str:
    need = Need(Secret, secret.key)
    if key not in secret.data:
        raise Missing(need, f'has no key "{key}"')
    try:
        return secret.data[key].decode()
    except UnicodeDecodeError:
        raise Missing(need, f'has no UTF-8 text under "{key}"') from None
