"""Sizes, as people write them in manifests."""


def quantity(size: float) -> str:
    for unit in ("", "Ki", "Mi", "Gi", "Ti"):
        if size < 1024:
            return f"{size:.6g}{unit}"
        size /= 1024
    return f"{size:.6g}Pi"
