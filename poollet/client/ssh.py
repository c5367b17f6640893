"""The command that logs in to a guest by way of its host."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from poollet.api.compute import Machine
from poollet.base.errors import Fatal
from poollet.base.programs import POOLLET
from poollet.client.first_boot import USER_NAME
from poollet.client.session import Session
from poollet.client.ssh_keys import usual_keys

SSH_USER = "poollet.dev/ssh-user"  # an annotation of a Machine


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
