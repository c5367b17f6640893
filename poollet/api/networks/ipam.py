"""ipam.ironcore.dev"""

from typing import Annotated

from poollet.api.meta import LabelSelector, Object, Part, Ref, TemplateMeta, Time, one_of

IPFamily = Annotated[str, one_of("", "IPv4", "IPv6")]


class PrefixSpec(Part):
    """A range of addresses, or the size of one to cut from a parent."""

    ip_family: IPFamily = ""
    """The family of the parent to cut from. Empty for either."""
    prefix: str | None = None
    """The range, such as `10.0.0.0/24`. The controller fills it in if it cuts one."""
    prefix_length: int = 0
    """The length of the range to cut. With 0, it is a single address."""
    parent_ref: Ref | None = None
    """The Prefix to cut from. Without this and `parentSelector`, the Prefix is a root."""
    parent_selector: LabelSelector | None = None
    """Selects Prefixes to cut from. The first that has room is taken."""


class PrefixStatus(Part):
    """Whether a range is allocated, and what is cut from it."""

    phase: Annotated[str, one_of("Pending", "Allocated")] = ""
    """`Allocated` once the range is this Prefix's own."""
    last_phase_transition_time: Time | None = None
    """When `phase` last changed."""
    used: list[str] = []
    """The ranges that were cut from it."""
    holders: dict[str, str] = {}
    """For each used range, the UID of the Prefix that has it."""
    message: str = ""
    """Why it is Pending, or why its deletion waits."""


class Prefix(Object):
    """A range of addresses, given or cut from a parent."""

    API_VERSION = "ipam.ironcore.dev/v1alpha1"
    PLURAL = "prefixes"

    spec: PrefixSpec = PrefixSpec()
    """The range, or where to cut it from."""
    status: PrefixStatus = PrefixStatus()
    """Whether it has its range, and what was cut from it."""

    @property
    def parent_name(self) -> str:
        return self.spec.parent_ref.name if self.spec.parent_ref else ""


class PrefixTemplate(Part):
    """What an ephemeral Prefix is made from."""

    metadata: TemplateMeta = TemplateMeta()
    """The Prefix's labels and annotations."""
    spec: PrefixSpec = PrefixSpec()
    """The Prefix's spec."""
