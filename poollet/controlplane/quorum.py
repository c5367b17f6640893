"""The rules for who votes. The count of voters is kept odd, since two are less safe than one."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from poollet.base.errors import Fatal
from poollet.base.text import nearest

MOST_MEMBERS = 5


class EtcdMember(NamedTuple):
    """One member, as etcd lists it."""

    id: int
    name: str  # empty until it has first started
    address: str
    votes: bool


def quorum_of(members: Collection[EtcdMember]) -> int:
    return sum(each.votes for each in members) // 2 + 1


def spare_votes(members: Collection[EtcdMember], healthy: Collection[EtcdMember]) -> int:
    """How many more voters may fail. It is negative without quorum."""
    return sum(each.votes and each in healthy for each in members) - quorum_of(members)


def needs_a_voter(members: Collection[EtcdMember]) -> bool:
    return sum(each.votes for each in members) % 2 == 0


def removable(
    name: str, members: Sequence[EtcdMember], healthy: Collection[EtcdMember]
) -> EtcdMember:
    """The member of that name or address, if the others can do without it."""
    found = next((each for each in members if name and name in (each.name, each.address)), None)
    if not found:
        hint = nearest(name, (each.name for each in members))
        raise Fatal(f"the control plane has no member {name[:80]}{hint}")
    rest = [each for each in members if each != found]
    if spare_votes(members, healthy) < 0:
        raise Fatal(
            "the control plane has no quorum: bring members back, "
            "or run `poollet control-plane reset` on a survivor"
        )
    if not any(each.votes for each in rest):
        raise Fatal(f"{name} is the only member that votes")
    if spare_votes(rest, healthy) < 0:
        down = ", ".join(each.name for each in rest if each.votes and each not in healthy)
        raise Fatal(f"without {name} there would be no quorum: first mend or remove {down}")
    return found


def require_room(
    name: str, address: str, members: Collection[EtcdMember], healthy: Collection[EtcdMember]
) -> None:
    """For a new member."""
    for each in members:
        remove = f"`poollet control-plane remove {each.name or each.address}` on another"
        if name == each.name or address == each.address:
            raise Fatal(f"{each.name} at {each.address} is a member already: first run {remove}")
        if each not in healthy:
            raise Fatal(f"the member at {each.address} is down: first mend it, or run {remove}")
    if len(members) >= MOST_MEMBERS:
        raise Fatal(f"the control plane has {MOST_MEMBERS} members: join without --control-plane")
