"""poollet manifests"""

import re
import sys
from enum import StrEnum
from typing import Annotated

import typer

from poollet.base.errors import Fatal

app = typer.Typer()


class Part(StrEnum):
    """The sets of manifests that can be printed."""

    crds = "crds"
    own_crds = "own-crds"
    rbac = "rbac"
    roles = "roles"
    agent = "agent"
    controller = "controller"
    monitoring = "monitoring"
    all = "all"


@app.command()
def manifests(
    part: Annotated[
        Part,
        typer.Argument(
            help="`own-crds` are those that IronCore lacks; `all` omits roles and monitoring."
        ),
    ],
    namespace: Annotated[str, typer.Option("--namespace", "-n")] = "poollet-system",
    image: Annotated[str, typer.Option(help="Built from the Dockerfile.")] = "poollet:latest",
    narrow: Annotated[
        bool,
        typer.Option(
            "--narrow", help="For rbac and agent: our controller grants hosts their rights."
        ),
    ] = False,
) -> None:
    """Print Kubernetes manifests, for `kubectl apply -f -`."""
    import yaml

    from poollet.manifests.parts import manifests_of

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", namespace):
        raise Fatal(f"--namespace {namespace!r}: use lower-case letters, digits and -")
    if narrow and part not in (Part.rbac, Part.agent, Part.all):
        raise Fatal(f"--narrow changes nothing in {part}")
    yaml.dump_all(
        manifests_of(part, namespace, image, narrow=narrow), sys.stdout, Dumper, sort_keys=False
    )
