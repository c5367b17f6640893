"""How many Machines each set of a deployment is to have next. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from poollet.api.fleets import DeploymentSpec


class Tally(NamedTuple):
    """Of one set. One that shrinks loses Machines that are not available first."""

    wanted: int
    existing: int
    available: int

    @property
    def reliable(self) -> int:
        return min(self.wanted, self.available)


def next_sizes(spec: DeploymentSpec, new: Tally, old: Sequence[Tally]) -> tuple[int, list[int]]:
    """`old` are the other sets, the oldest first."""
    surge, unavailable = spec.leeway
    if surge and not new.reliable:
        unavailable = 0  # a template must have run once before it costs a running Machine
    least = max(0, spec.replicas - unavailable)
    total = sum(max(each.wanted, each.existing) for each in (new, *old))
    size = min(spec.replicas, new.wanted + max(0, spec.replicas + surge - total))

    # Old Machines that are down may yet return, so they too go only as new ones come up.
    budget = sum(each.wanted for each in old) + min(size, new.reliable) - least
    sizes = [each.wanted for each in old]
    # First the newest templates of which nothing runs, then what is down, then what runs.
    turns = [(index, 0) for index in reversed(range(len(old))) if not old[index].reliable]
    turns += [(index, each.reliable) for index, each in enumerate(old)]
    turns += [(index, 0) for index in range(len(old))]
    for index, floor in turns:
        cut = max(0, min(budget, sizes[index] - floor))
        sizes[index] -= cut
        budget -= cut
    return size, sizes
