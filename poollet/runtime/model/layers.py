"""A local disk as a tree of files, of which only the top changes. Field names are stored.

A snapshot marks a layer, and the guest goes on in a new one above it. Each change leaves the
recorded chain good to boot from, whether or not QEMU has followed it yet.
"""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

MOST_LAYERS = 64  # in one chain; each slows reads down


class Layers(Struct, frozen=True):
    """The content of `layers.json`."""

    top: str
    parents: dict[str, str]  # of each own layer: another, the image's file, or "" for none
    marks: dict[str, str] = {}  # by a snapshot's ID, the layer that it ends in
    merging: str = ""  # the layer that is being copied into its parent

    def chain(self, layer: str = "") -> list[str]:
        """From that layer, or the top, down to the image."""
        chain = [layer or self.top]
        while parent := self.parents.get(chain[-1]):
            chain.append(parent)
        return chain

    @property
    def is_a_tree(self) -> bool:
        """Else a chain would have no end."""
        layers = set(self.parents)
        while layers and (lower := {self.parents[each] for each in layers} & layers) != layers:
            layers = lower
        return not layers

    @property
    def needed(self) -> set[str]:
        """The own layers that the disk or a snapshot rests on."""
        ends = {self.top, *self.marks.values()}
        return {layer for end in ends for layer in self.chain(end) if layer in self.parents}

    @property
    def mergeable(self) -> list[str]:
        """Layers whose parent nothing sees but through them. One under way comes first."""
        found = [
            layer
            for layer, parent in self.parents.items()
            if parent in self.parents
            and parent not in self.marks.values()
            and self.children_of(parent) == [layer]
        ]
        return sorted(found, key=lambda layer: layer != self.merging)

    def spare_below_top(self) -> list[str]:
        """The layers right under the top that no snapshot needs, from the upper one down."""
        in_snapshots = {layer for end in self.marks.values() for layer in self.chain(end)}
        return [
            each for each in self.chain()[1:] if each in self.parents and each not in in_snapshots
        ]

    @property
    def surplus(self) -> list[str]:
        """The own layers under the top that are no snapshot's end, from the upper one down."""
        marked = set(self.marks.values())
        return [each for each in self.chain()[1:] if each in self.parents and each not in marked]

    def children_of(self, layer: str) -> list[str]:
        return sorted(each for each in self.needed if self.parents[each] == layer)

    def with_top(self, top: str, parent: str) -> Self:
        return replace(self, top=top, parents=self.parents | {top: parent}, merging="")

    def with_snapshot(self, snapshot_id: str, new_top: str) -> Self:
        marked = replace(self, marks=self.marks | {snapshot_id: self.top})
        return marked.with_top(new_top, self.top)

    def without_snapshot(self, snapshot_id: str) -> Self:
        marks = {each: layer for each, layer in self.marks.items() if each != snapshot_id}
        return replace(self, marks=marks)

    def without_unneeded(self) -> Self:
        needed = self.needed
        parents = {layer: parent for layer, parent in self.parents.items() if layer in needed}
        return replace(self, parents=parents)

    def only(self, layer: str) -> "Layers":
        """A disk of its own that ends in that layer."""
        return Layers(layer, self.parents).without_unneeded()

    def pulled(self, count: int) -> Self:
        """Once the top holds all the data of so many layers under it, and rests on the next."""
        below = [*self.chain()[1:], ""]
        return self.with_top(self.top, below[count])

    def merged(self) -> "Layers":
        """Once the parent of the `merging` layer holds all its data, and takes its place."""

        def successor(layer: str) -> str:
            return self.parents[layer] if layer == self.merging else layer

        others = [layer for layer in self.parents if layer != self.merging]
        return Layers(
            top=successor(self.top),
            parents={layer: successor(self.parents[layer]) for layer in others},
            marks={snapshot_id: successor(layer) for snapshot_id, layer in self.marks.items()},
        )
