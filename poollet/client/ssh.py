"""The user's SSH keys, and the command that logs in to a guest by way of its host."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from poollet.api.compute import Machine
from poollet.base.errors import Fatal
from poollet.base.files import PRIVATE, as_text, make_dir, read_limited
from poollet.base.programs import POOLLET, output_of
from poollet.base.tasks import in_thread
from poollet.client.session import Session

SSH_USER = "poollet.dev/ssh-user"  # an annotation of a Machine
_USUAL_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa", "id_ed25519_sk", "id_ecdsa_sk")
_PUBLIC_KEY = re.compile(r"(ssh|ecdsa|sk)-\S+\s+AAAA[A-Za-z0-9+/]+=*(\s.*)?")
_LARGEST_FILE = 64 << 10


def usual_keys() -> list[Path]:
    """The private keys that ssh tries by itself, as far as they exist."""
    paths = (Path.home() / ".ssh" / name for name in _USUAL_KEYS)
    return [path for path in paths if path.exists()]


def own_public_keys() -> list[str]:
    files = (Path.home() / ".ssh" / f"{name}.pub" for name in _USUAL_KEYS)
    return [key for file in files if file.exists() for key in public_keys_in(file)]


async def own_or_new_keys(session: Session, *, dry_run: bool) -> list[str]:
    if keys := own_public_keys():
        return keys
    if dry_run:
        session.news.say("you have no SSH key, so these manifests give no login")
    else:
        session.news.say(f"you had no SSH key, so {await make_key()} was made")
    return own_public_keys()


async def make_key() -> Path:
    """For a user who has none. Gives the private key's path."""
    path = Path.home() / ".ssh" / _USUAL_KEYS[0]
    if path.exists():
        raise Fatal(f"{path} has no {path.name}.pub beside it: give --ssh-key")
    await in_thread(make_dir, path.parent, PRIVATE)
    await output_of("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path)
    return path


def public_keys_in(file: Path) -> list[str]:
    text = as_text(read_limited(file, _LARGEST_FILE))
    if "PRIVATE KEY" in text or text.startswith("PuTTY-User-Key-File"):
        raise Fatal(f"{file} is a private key: give the public one, such as {file.name}.pub")
    keys = []
    for number, line in enumerate(text.splitlines(), start=1):
        key = " ".join(line.split())
        if not key or key.startswith("#"):
            continue
        if not _PUBLIC_KEY.fullmatch(key):
            raise Fatal(f"{file}, line {number}, is no public key as OpenSSH writes it")
        keys.append(key)
    if not keys:
        raise Fatal(f"{file} has no key")
    return keys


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
        if not re.fullmatch(r"\w[-\w.@]{0,63}", user, re.ASCII):
            raise Fatal(f"{user[:80]!r} is no user name")
        arguments += ["-l", user]
    # Under a name that no entry of the user's ssh_config is meant for.
    return [*arguments, "--", f"{machine.name}.{machine.key.namespace}.poollet", *command]
