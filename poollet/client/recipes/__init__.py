"""Recipes for clusters in guests. All that is particular to a program is in its YAML file."""

import re
from collections.abc import Mapping
from importlib import resources
from typing import Any, ClassVar, Self

import msgspec
import yaml

from poollet.api.meta import Part
from poollet.base.documents import as_readable_yaml

CLUSTER_LABEL = "poollet.dev/cluster"
RECIPE_LABEL = "poollet.dev/recipe"
ROLE_LABEL = "poollet.dev/role"
_BLANK = re.compile(r"\{\{([a-z-]+)\}\}")


class Sizes(Part):
    """The usual size of a node, and the least."""

    usual: dict[str, str | int]
    least: dict[str, str | int]


class Recipe(Part):
    """One program's cluster: its sizes and its manifests."""

    NAMES: ClassVar = ("kubernetes", "slurm")

    control_plane_sizes: list[int]
    control: Sizes
    worker: Sizes
    state_holds: str
    way_in: str
    objects: list[Any]
    # More answers for its blanks, by the kind of Network.
    on_ovn: dict[str, Any] = {}
    elsewhere: dict[str, Any] = {}

    @classmethod
    def named(cls, name: str) -> Self:
        folder = resources.files(__name__)
        text = "".join((folder / f"{each}.yaml").read_text() for each in ("common", name))
        return msgspec.convert(yaml.safe_load(text), cls)

    def manifests(self, answers: Mapping[str, Any], *, is_on_ovn: bool) -> list[dict[str, Any]]:
        more = filled(self.on_ovn if is_on_ovn else self.elsewhere, answers)
        manifests: list[dict[str, Any]] = filled(self.objects, {**answers, **more})
        for each in manifests:
            if bootstrap := each["spec"].get("bootstrap"):
                bootstrap["document"] = "#cloud-config\n" + as_readable_yaml(
                    [bootstrap["document"]]
                )
        return manifests


def filled(part: Any, answers: Mapping[str, Any]) -> Any:
    """After parsing, so that no answer is ever read as YAML.

    A string that is one blank becomes its answer. None drops its key, and a list joins its list.
    """
    if isinstance(part, dict):
        entries = {key: filled(value, answers) for key, value in part.items()}
        return {key: value for key, value in entries.items() if value is not None}
    if isinstance(part, list):
        items = []
        for each in part:
            item = filled(each, answers)
            items += item if isinstance(each, str) and isinstance(item, list) else [item]
        return items
    if not isinstance(part, str):
        return part
    if blank := _BLANK.fullmatch(part):
        return answers[blank[1]]
    return _BLANK.sub(lambda blank: answers[blank[1]], part)
