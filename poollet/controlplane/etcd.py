"""Asks etcd about its members and changes them, through its JSON gateway."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp

from poollet.base.errors import Fatal, Transient, describe
from poollet.base.options import Endpoint
from poollet.base.pki import YEAR, Identity, key_pem
from poollet.base.tasks import in_thread
from poollet.base.tls import client_context, present
from poollet.controlplane.membership import Membership
from poollet.controlplane.quorum import EtcdMember
from poollet.options import ETCD_PEER_PORT, ETCD_PORT


def client_url(address: str) -> str:
    return f"https://{Endpoint(address, ETCD_PORT)}"


def peer_url(address: str) -> str:
    return f"https://{Endpoint(address, ETCD_PEER_PORT)}"


class EtcdStatus(NamedTuple):
    """What one member says of itself."""

    id: int
    version: str
    leader: int  # 0 while it knows none


class Etcd:
    """Each call goes to the member at one IP address."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def members(self, address: str) -> list[EtcdMember]:
        """As that member knows them. It answers without quorum, and before it votes."""
        listed = await self._request("GET", f"{peer_url(address)}/members", None, 2)
        return sorted(map(_member, listed), key=lambda each: each.name)

    async def agreed_members(self, address: str) -> list[EtcdMember]:
        """As a quorum has them now."""
        reply = await self._call(address, "cluster/member/list", {"linearizable": True}, 2)
        return sorted(map(_member, reply["members"]), key=lambda each: each.name)

    async def status(self, address: str) -> EtcdStatus:
        reply = await self._call(address, "maintenance/status", {}, 2)
        own = int(reply["header"]["member_id"])
        return EtcdStatus(own, reply["version"], int(reply.get("leader", 0)))

    async def statuses(self, members: Sequence[EtcdMember]) -> dict[EtcdMember, EtcdStatus]:
        """Of those that answer."""
        found = {}

        async def ask(member: EtcdMember) -> None:
            with contextlib.suppress(Transient):
                if (status := await self.status(member.address)).id == member.id:
                    found[member] = status

        await asyncio.gather(*map(ask, members))
        return found

    async def healthy(self, members: Sequence[EtcdMember]) -> list[EtcdMember]:
        return [each for each, status in (await self.statuses(members)).items() if status.leader]

    async def with_quorum(self, addresses: Iterable[str]) -> tuple[str, list[EtcdMember]] | None:
        """The first of them that is part of a quorum, and its members."""
        for address in addresses:
            with contextlib.suppress(Transient):
                return address, await self.agreed_members(address)
        return None

    async def add_learner(self, address: str, new: str) -> int:
        request = {"peerURLs": [peer_url(new)], "isLearner": True}
        return int((await self._call(address, "cluster/member/add", request))["member"]["ID"])

    async def promote(self, address: str, member: EtcdMember) -> None:
        """etcd refuses until the member has caught up."""
        await self._call(address, "cluster/member/promote", {"ID": str(member.id)})

    async def remove(self, address: str, member: EtcdMember) -> None:
        await self._call(address, "cluster/member/remove", {"ID": str(member.id)})

    async def set_own_address(self, address: str, member: EtcdMember) -> None:
        request = {"ID": str(member.id), "peerURLs": [peer_url(address)]}
        await self._call(address, "cluster/member/update", request)

    async def _call(self, address: str, call: str, request: object, deadline: float = 15) -> Any:
        return await self._request("POST", f"{client_url(address)}/v3/{call}", request, deadline)

    async def _request(self, method: str, url: str, body: object, deadline: float) -> Any:
        etcd = f"etcd at {urlsplit(url).netloc}"
        timeout = aiohttp.ClientTimeout(total=deadline)
        try:
            async with self._session.request(method, url, json=body, timeout=timeout) as reply:
                answer = await reply.json(content_type=None)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = getattr(error, "strerror", None) or describe(error)
            raise Transient(f"{etcd} does not answer: {cause}") from None
        if not reply.ok:
            raise Transient(f"{etcd} refuses: {answer.get('message')}")
        return answer


@contextlib.asynccontextmanager
async def connect_etcd(authority: Identity) -> AsyncIterator[Etcd]:
    """With a certificate of its own, which lasts as long as the authority."""
    own = authority.issue("poollet", lifetime=20 * YEAR)
    tls = client_context(authority.certificate_pem.decode())
    present(tls, own.certificate_pem, key_pem(own.key))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as session:
        yield Etcd(session)


@contextlib.asynccontextmanager
async def connect_own_etcd(folder: Path) -> AsyncIterator[Etcd]:
    async with connect_etcd(await in_thread(Identity.load, folder / "etcd-ca.pem")) as etcd:
        yield etcd


async def require_no_quorum_elsewhere(folder: Path) -> None:
    """Or there would be two control planes, each of which starts the same Machines."""
    if membership := Membership.load(folder):
        async with connect_own_etcd(folder) as etcd:
            if found := await etcd.with_quorum(membership.others):
                raise Fatal(
                    f"the control plane still has quorum, at {found[0]}, so nothing was changed: "
                    "first stop poollet on the other members"
                )


def _member(entry: dict[str, Any]) -> EtcdMember:
    address = urlsplit(entry["peerURLs"][0]).hostname or ""
    number = entry.get("ID") or entry["id"]  # the gateway's spelling, and the peers'
    return EtcdMember(int(number), entry.get("name", ""), address, not entry.get("isLearner"))
