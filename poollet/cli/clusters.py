"""poollet cluster"""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poollet.base.errors import Fatal
from poollet.cli.api import API_OPTIONS, Namespace, NoWait, Timeout, seconds, with_session
from poollet.cli.output import Format, Output, Yes, confirm, print_json, print_table
from poollet.cli.settings import Settings, takes

if TYPE_CHECKING:
    from poollet.client.clusters.guest_cluster import GuestCluster
    from poollet.client.session import Session

app = typer.Typer(no_args_is_help=True, help="Kubernetes and Slurm clusters in guests.")

Name = Annotated[str, typer.Argument(help="The cluster's.")]
Workers = Annotated[int, typer.Option(metavar="N", min=0, max=1000, help="How many workers.")]


class RecipeName(StrEnum):
    """The recipes that `cluster create` has."""

    kubernetes = "kubernetes"
    slurm = "slurm"


@app.command()
@takes(*API_OPTIONS)
def create(
    settings: Settings,
    recipe: Annotated[RecipeName, typer.Argument(help="What runs in the guests.")],
    name: Name,
    workers: Workers = 1,
    control_plane: Annotated[
        int, typer.Option(metavar="N", help="Its members: 1, or 3 for Kubernetes on OVN.")
    ] = 1,
    image: Annotated[
        str, typer.Option(help="Else the one that was imported under the recipe's name.")
    ] = "",
    class_name: Annotated[
        str, typer.Option("--class", metavar="NAME", help="The workers' MachineClass.")
    ] = "",
    control_class: Annotated[str, typer.Option(metavar="NAME", help="The control plane's.")] = "",
    disk: Annotated[str, typer.Option(metavar="SIZE", help="Each guest's own.")] = "10Gi",
    volume_class: Annotated[
        str, typer.Option(metavar="NAME", help="Keeps the control plane's state in Volumes.")
    ] = "",
    network: Annotated[
        str, typer.Option(metavar="NAME", help="Else `default`, which is made if it is missing.")
    ] = "",
    ssh_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Public keys. Else those in ~/.ssh.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the manifests.")] = False,
    namespace: Namespace = "",
    no_wait: NoWait = False,
    timeout: Timeout = "20m",
) -> None:
    """Apply a recipe, and wait until all its guests are ready."""
    from poollet.api.quantity import exactly
    from poollet.base.documents import as_readable_yaml
    from poollet.client.clusters.guest_cluster import GuestCluster
    from poollet.client.clusters.plan import ClusterRequest, plan_cluster
    from poollet.client.guest import ssh
    from poollet.client.recipes import Recipe, filled
    from poollet.client.sizes import size_in

    limit = None if no_wait else seconds(timeout)

    async def work(session: "Session") -> None:
        given = ssh.public_keys_in(ssh_key) if ssh_key else []
        request = ClusterRequest(
            recipe=recipe.value,
            name=name,
            workers=workers,
            control_plane=control_plane,
            image=image or recipe.value,
            worker_class=class_name,
            control_class=control_class,
            disk=exactly(size_in("--disk", disk)),
            volume_class=volume_class,
            network=network,
            ssh_keys=given or await ssh.own_or_new_keys(session, dry_run=dry_run),
        )
        plan = await plan_cluster(session, request)
        if dry_run:
            print(as_readable_yaml(plan.manifests), end="")
            return
        await _wait(await GuestCluster.create(session, plan), limit)
        is_usual = plan.key.namespace == session.kube.transport.credentials.namespace
        way_in = filled(
            Recipe.named(recipe).way_in, {"name": plan.key.name if is_usual else str(plan.key)}
        )
        print(f"{name} is {'ready' if limit else 'made'}. Try: {way_in}")

    with_session(settings, namespace, work)


@app.command()
@takes(*API_OPTIONS)
def scale(
    settings: Settings,
    name: Name,
    workers: Workers,
    namespace: Namespace = "",
    no_wait: NoWait = False,
    timeout: Timeout = "1h",
) -> None:
    """Change the number of workers. Each that goes first ends or hands over its work."""
    from poollet.client.clusters.guest_cluster import GuestCluster

    limit = None if no_wait else seconds(timeout)

    async def work(session: "Session") -> None:
        cluster = await GuestCluster.existing(session, name)
        await cluster.scale(workers)
        await _wait(cluster, limit)

    with_session(settings, namespace, work)
    print(f"the workers of {name} {'are' if limit else 'will be'} scaled to {workers}")


@app.command()
@takes(*API_OPTIONS)
def status(
    settings: Settings, name: Name, namespace: Namespace = "", output: Output = Format.table
) -> None:
    """Show a cluster's groups and their members."""
    from iri.keys import READY
    from poollet.api import conditions
    from poollet.api.compute import Machine
    from poollet.api.fleets import MachineGroup
    from poollet.cli.machines.lifecycle import print_machines
    from poollet.client.clusters.guest_cluster import GuestCluster
    from poollet.client.listing import row_of

    async def work(session: "Session") -> None:
        cluster = await GuestCluster.existing(session, name)
        groups = []
        for group in sorted(await cluster.all_of(MachineGroup), key=lambda each: each.name):
            ready = conditions.find(group.status.conditions, READY)
            groups.append(
                {
                    "name": group.name,
                    "replicas": group.spec.replicas,
                    "available": group.status.available_replicas,
                    "state": ready.reason if ready else "",
                    "note": ready.message if ready else "no controller has taken it up",
                }
            )
        rows = [await row_of(session, each) for each in await cluster.all_of(Machine)]
        if output is Format.json:
            print_json({"groups": groups, "machines": rows})
            return
        headings = ("GROUP", "WANTED", "AVAILABLE", "STATE", "NOTE")
        print_table(headings, (list(each.values()) for each in groups))
        print()
        print_machines(sorted(rows, key=lambda row: row.name.rstrip("0123456789")))

    with_session(settings, namespace, work)


@app.command()
@takes(*API_OPTIONS)
def kubeconfig(
    settings: Settings,
    name: Name,
    valid_for: Annotated[
        str, typer.Option(metavar="DURATION", help="Its life. It can't be revoked.")
    ] = "720h",
    namespace: Namespace = "",
) -> None:
    """Print an administrator's kubeconfig for a Kubernetes cluster."""
    from poollet.client.clusters.guest_cluster import GuestCluster, admin_kubeconfig

    lifetime = seconds(valid_for, "--valid-for")

    async def work(session: "Session") -> str:
        return await admin_kubeconfig(await GuestCluster.existing(session, name), lifetime)

    print(with_session(settings, namespace, work), end="")


@app.command()
@takes(*API_OPTIONS)
def delete(
    settings: Settings,
    name: Name,
    namespace: Namespace = "",
    yes: Yes = False,
    no_wait: NoWait = False,
    timeout: Timeout = "10m",
) -> None:
    """Delete a cluster with all its data. It waits for no job, and backups stay."""
    from poollet.client.clusters.guest_cluster import GuestCluster

    limit = None if no_wait else seconds(timeout)

    async def losses(session: "Session") -> list[str]:
        return await (await GuestCluster.existing(session, name)).losses()

    async def work(session: "Session") -> None:
        await (await GuestCluster.existing(session, name)).delete(limit)

    lost = "; ".join(with_session(settings, namespace, losses)) or "no data"
    confirm(f"Delete cluster {name}? This destroys {lost}.", yes=yes)
    with_session(settings, namespace, work)
    print(f"{name} {'is' if limit else 'will be'} deleted")


async def _wait(cluster: "GuestCluster", limit: float | None) -> None:
    from poollet.client.clusters.waiting import wait_until_complete

    try:
        if limit:
            await wait_until_complete(cluster, limit)
    except Fatal as error:
        raise Fatal(
            f"{error}. The cluster's objects stay: see `poollet cluster status {cluster.key.name}`"
        ) from None
    cluster.session.progress.clear()
