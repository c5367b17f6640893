"""poollet manifests"""

import sys
from enum import StrEnum

import typer

app = typer.Typer()


class Part(StrEnum):
    crds = "crds"


@app.command()
def manifests(part: Part) -> None:
    """Print Kubernetes manifests, for `kubectl apply -f -`."""
    import yaml

    from poollet.manifests.crds import crds

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    yaml.dump_all(crds(), sys.stdout, Dumper, sort_keys=False)
