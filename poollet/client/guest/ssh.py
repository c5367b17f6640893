"""The user's SSH keys, and the command that logs in to a guest by way of its host."""

import base64
import contextlib
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from poollet.api.compute import SSH_USER, Machine
from poollet.base.errors import Fatal, Transient
from poollet.base.files import PRIVATE, as_text, make_dir, read_limited
from poollet.base.programs import POOLLET, output_of
from poollet.base.tasks import in_thread
from poollet.client.launching.first_boot import USER_NAME
from poollet.client.session import Session

_USUAL_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa", "id_ed25519_sk", "id_ecdsa_sk")
# As in authorized_keys, options may come first.
_PUBLIC_KEY = re.compile(r"(?:^|\s)((?:ssh|ecdsa|sk)-\S+ AAAA\S*)")
_RFC_4716 = re.compile(r"-+ ?BEGIN SSH2 PUBLIC KEY ?-+\n(.*?)-+ ?END SSH2 PUBLIC KEY ?-+", re.S)
_LARGEST_FILE = 64 << 10


def usual_keys() -> list[Path]:
    """The private keys that ssh tries by itself, as far as they exist."""
    paths = (Path.home() / ".ssh" / name for name in _USUAL_KEYS)
    return [path for path in paths if path.exists()]


async def own_or_new_keys(session: Session, *, dry_run: bool) -> list[str]:
    if keys := await in_thread(_keys_in_home) or await _keys_in_agent():
        return keys
    if dry_run:
        session.progress.print("you have no SSH key, so these manifests give no login")
    else:
        session.progress.print(f"you had no SSH key, so {await _make_key()} was made")
    return await in_thread(_keys_in_home)


def public_keys_in(file: Path) -> list[str]:
    text = as_text(read_limited(file, _LARGEST_FILE))
    if "PRIVATE KEY" in text or text.startswith("PuTTY-User-Key-File"):
        raise Fatal(f"{file} is a private key: give the public one, such as {file.name}.pub")
    lines = "\n".join(" ".join(line.split()) for line in text.splitlines())
    keys = []
    for number, line in enumerate(_RFC_4716.sub(_as_one_line, lines).splitlines(), start=1):
        if not line or line.startswith("#"):
            continue
        if not _PUBLIC_KEY.search(line):
            raise Fatal(f"{file}, line {number}, is no public key as OpenSSH writes it")
        if not _is_whole(line):
            raise Fatal(f"{file}, line {number}, has a key that is cut short or damaged")
        keys.append(line)
    if not keys:
        raise Fatal(f"{file} has no key")
    return keys


def _keys_in_home() -> list[str]:
    files = (Path.home() / ".ssh" / f"{name}.pub" for name in _USUAL_KEYS)
    return [key for file in files if file.exists() for key in public_keys_in(file)]


async def _keys_in_agent() -> list[str]:
    with contextlib.suppress(Transient):  # there is no agent, or it has no key
        return list(filter(_is_whole, as_text(await output_of("ssh-add", "-L")).splitlines()))
    return []


async def _make_key() -> Path:
    """Gives the private key's path."""
    path = Path.home() / ".ssh" / _USUAL_KEYS[0]
    if path.exists():
        raise Fatal(f"{path} has no {path.name}.pub beside it: give --ssh-key")
    await in_thread(make_dir, path.parent, PRIVATE)
    await output_of("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path)
    return path


def _as_one_line(block: re.Match[str]) -> str:
    """From the form that PuTTY exports. The key's type is the first string inside it."""
    lines = block[1].replace("\\\n", "").splitlines()
    encoded = "".join(line for line in lines if ":" not in line)
    with contextlib.suppress(ValueError):
        start = base64.b64decode(encoded[:64])
        return f"{start[4 : 4 + int.from_bytes(start[:4])].decode()} {encoded}"
    return f"ssh-damaged {encoded}"


def _is_whole(line: str) -> bool:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_ssh_public_identity

    key = _PUBLIC_KEY.search(line)
    with contextlib.suppress(ValueError, UnsupportedAlgorithm):
        return bool(key and load_ssh_public_identity(key[1].encode()))
    return False


def ssh_command(
    session: Session, machine: Machine, user: str, identity: Path | None, command: Sequence[str]
) -> list[str]:
    if machine.status.state != "Running":
        raise Fatal(f"{machine.name} is {machine.status.state}, and not Running")
    proxy = [*POOLLET, "tunnel", str(machine.key), "22"]
    if session.kubeconfig:
        proxy.append(f"--kubeconfig={session.kubeconfig}")
    settings = {
        "ProxyCommand": shlex.join(proxy).replace("%", "%%"),
        # A later Machine of the same name is another host, with other keys.
        "HostKeyAlias": f"poollet-{machine.uid}",
        "StrictHostKeyChecking": "accept-new",
        "CheckHostIP": "no",
    }
    arguments = ["ssh", *(f"-o{name}={value}" for name, value in settings.items())]
    for key in [identity] if identity else usual_keys():
        arguments += ["-i", str(key)]
    if user := user or machine.metadata.annotations.get(SSH_USER, ""):
        # Whoever may edit the Machine can write that annotation.
        if not USER_NAME.fullmatch(user):
            raise Fatal(f"{user[:80]!r} is no user name")
        arguments += ["-l", user]
    # Under a name that no entry of the user's ssh_config is meant for.
    return [*arguments, "--", f"{machine.name}.{machine.key.namespace}.poollet", *command]
