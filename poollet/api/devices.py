"""The device names of a Machine's volumes."""

import itertools
import string
from collections.abc import Iterator, Mapping

from poollet.api.compute import VolumeEntry


def assign_devices(entries: list[VolumeEntry], attached: Mapping[str, str]) -> dict[str, str]:
    """Each volume's device: that which it names, else that which it has, else a free one."""
    chosen = {each.name: each.device or attached.get(each.name, "") for each in entries}
    taken = {*chosen.values(), *attached.values()}
    free = (name for name in _device_names() if name not in taken)
    return {name: device or next(free, "") for name, device in chosen.items()}


def _device_names() -> Iterator[str]:
    for length in (1, 2):
        for letters in itertools.product(string.ascii_lowercase, repeat=length):
            yield "od" + "".join(letters)
