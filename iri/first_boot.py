"""What both the commands and the runtime must know of first-boot data."""

import re


def is_talos_config(data: bytes) -> bool:
    """Talos reads it from cloud-init's seed, but only as it is."""
    is_v1alpha1 = re.search(rb"(?m)^version: *v1alpha1\b", data)
    return bool(is_v1alpha1 and re.search(rb"(?m)^machine:", data) and not _is_script(data))


def _is_script(data: bytes) -> bool:
    return data.lstrip().startswith(b"#!")
