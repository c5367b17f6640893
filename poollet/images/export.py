"""Writes a cached image, or a disk, to files of the operator's."""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

from poollet.base.errors import Fatal
from poollet.base.files import UNFINISHED
from poollet.base.programs import output_of
from poollet.base.tasks import in_thread
from poollet.images.cache import Image

FORMATS = {
    ".qcow2": ["qcow2"],
    ".raw": ["raw"],
    ".img": ["raw"],
    ".iso": ["raw"],
    ".vmdk": ["vmdk", "-o", "subformat=streamOptimized"],
    ".vhd": ["vpc", "-o", "force_size=on"],
    ".vhdx": ["vhdx"],
    ".vdi": ["vdi"],
}
_LONGEST = 6 * 3600


def require_new_file(file: Path) -> None:
    if file.suffix.lower() not in FORMATS:
        raise Fatal(f"{file} must end in one of {', '.join(FORMATS)}")
    if not file.parent.is_dir():
        raise Fatal(f"there is no folder {file.parent}")
    if not os.access(file.parent, os.W_OK):
        raise Fatal(f"you may not write to {file.parent}")
    if file.exists():
        raise Fatal(f"{file} exists already")


async def export_disk(source: str, file: Path) -> None:
    """`source` names it for qemu-img. The file appears whole."""
    with tempfile.TemporaryDirectory(dir=file.parent.absolute(), prefix=UNFINISHED) as drafts:
        draft = Path(drafts, file.name)
        await in_thread(draft.touch, 0o600)
        output_format = FORMATS[file.suffix.lower()]
        await output_of(
            "qemu-img", "convert", "-O", *output_format, source, draft, deadline=_LONGEST
        )
        await in_thread(draft.rename, file)


def export(image: Image, folder: Path, file: Path) -> list[Path]:
    """Gives the files. None is overwritten, and each appears whole."""
    require_new_file(file)
    output_format = FORMATS[file.suffix.lower()]
    targets = {
        part: file if part == image.disk_file else file.with_suffix(f".{part}")
        for part in image.files
    }
    for target in targets.values():
        if target.exists():
            raise Fatal(f"{target} exists already")
    with tempfile.TemporaryDirectory(dir=file.parent.absolute(), prefix=UNFINISHED) as drafts:
        for part in targets:
            if part == image.disk_file:
                formats = ["-f", str(image.format), "-O", *output_format]
                command = ["qemu-img", "convert", *formats, f"{folder}/{part}", f"{drafts}/{part}"]
                asyncio.run(output_of(*command, deadline=_LONGEST))
            else:
                shutil.copyfile(folder / part, Path(drafts, part))
        for part, target in targets.items():
            Path(drafts, part).rename(target)
    return list(targets.values())
