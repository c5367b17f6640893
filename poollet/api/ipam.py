"""ipam.ironcore.dev"""

from typing import Annotated

from poollet.api.meta import LabelSelector, Object, Part, Ref, TemplateMeta, Time, one_of

IPFamily = Annotated[str, one_of("", "IPv4", "IPv6")]


class PrefixSpec(Part):
    ip_family: IPFamily = ""
    prefix: str | None = None
    prefix_length: int = 0
    parent_ref: Ref | None = None
    parent_selector: LabelSelector | None = None


class PrefixStatus(Part):
    phase: Annotated[str, one_of("Pending", "Allocated")] = ""
    last_phase_transition_time: Time | None = None
    used: list[str] = []
    holders: dict[str, str] = {}  # for each used range, the UID of the Prefix that has it
    message: str = ""


class Prefix(Object):
    """A range of addresses, given or cut from a parent."""

    API_VERSION, PLURAL = "ipam.ironcore.dev/v1alpha1", "prefixes"

    spec: PrefixSpec = PrefixSpec()
    status: PrefixStatus = PrefixStatus()

    @property
    def parent_name(self) -> str:
        return self.spec.parent_ref.name if self.spec.parent_ref else ""


class PrefixTemplate(Part):
    metadata: TemplateMeta = TemplateMeta()
    spec: PrefixSpec = PrefixSpec()
