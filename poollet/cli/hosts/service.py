"""The unit poollet.service, and the config file that it reads."""

import os
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from poollet.base.errors import Fatal
from poollet.base.options import StateOptions
from poollet.cli.settings import DEFAULT_CONFIG, Settings, read_config

CACHE = "/var/cache/poollet"  # its CacheDirectory
_UNIT_FOLDERS = ("/etc/systemd/system", "/usr/lib/systemd/system")


def is_ours(settings: Settings) -> bool:
    """Whether we may start it, and it would have our settings."""
    is_installed = any(Path(each, "poollet.service").exists() for each in _UNIT_FOLDERS)
    has_own_places = settings.file != DEFAULT_CONFIG or settings.outside_the_file(StateOptions)
    return is_installed and os.geteuid() == 0 and not has_own_places


def start() -> None:
    """It returns once the pool is registered."""
    _systemctl("enable", "--now")


def stop() -> None:
    _systemctl("stop")


def _systemctl(*action: str) -> None:
    if subprocess.run(["systemctl", *action, "poollet"], stdin=subprocess.DEVNULL).returncode:
        raise Fatal(f"`systemctl {action[0]} poollet` has failed: `journalctl -u poollet` says why")


def add_to_config(path: Path, values: Mapping[str, str]) -> None:
    """The operator's own lines and comments stay."""
    from poollet.base.files import as_text, make_dir, write_file

    if not values:
        return
    old, mode = (as_text(path.read_bytes()), path.stat().st_mode) if path.exists() else ("", 0o644)
    lines = [f"{key}: {text}" for key, text in values.items()]
    new = "\n".join([*old.rstrip().splitlines(), *lines, ""]).encode()
    with tempfile.NamedTemporaryFile() as trial:
        Path(trial.name).write_bytes(new)
        try:
            read_config(Path(trial.name))
        except Fatal:
            raise Fatal(f"add `{'` and `'.join(lines)}` to {path}, and run this again") from None
    make_dir(path.parent, 0o755)
    write_file(path.resolve(), new, mode & 0o777)
