"""The commands, and nothing else. Each imports what it needs late, so that --help is quick."""

import os
import sys
from typing import Annotated

import typer

from poollet.base.errors import Fatal, Transient, describe
from poollet.cli import clusters, daemons, manifests, overview, tenants, ui
from poollet.cli.grouped_help import GroupedCommands
from poollet.cli.hosts import (
    backups,
    control_plane,
    failover,
    host,
    images,
    joining,
    orphans,
    pools,
    vms,
)
from poollet.cli.machines import (
    copies,
    devices,
    expose,
    files,
    guests,
    importing,
    launch,
    lifecycle,
    schedules,
    snapshots,
    trash,
)
from poollet.cli.settings import with_go_switches

_ONLY_ON_HOSTS = ("libvirt", "libvirt_qemu", "pyroute2", "rattler")

app = typer.Typer(
    name="poollet",
    cls=GroupedCommands,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(launch.app)
app.add_typer(lifecycle.app)
app.add_typer(importing.app)
app.add_typer(overview.app)
app.add_typer(devices.disk_app, name="disk")
app.add_typer(devices.nic_app, name="nic")
app.add_typer(trash.app)
app.add_typer(guests.app)
app.add_typer(expose.app)
app.add_typer(pools.app)
app.add_typer(failover.app)
app.add_typer(snapshots.app, name="snapshot")
app.add_typer(schedules.app, name="schedule")
app.add_typer(files.app, name="file")
app.add_typer(ui.app)
app.add_typer(copies.app)
app.add_typer(clusters.app, name="cluster")
app.add_typer(tenants.app, name="tenant")
app.add_typer(daemons.app)
app.add_typer(vms.app)
app.add_typer(host.app)
app.add_typer(images.app, name="image")
app.add_typer(orphans.app, name="orphan")
app.add_typer(joining.app)
app.add_typer(joining.token_app, name="token")
app.add_typer(backups.app, name="backup")
app.add_typer(control_plane.app, name="control-plane")
app.add_typer(manifests.app)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"poollet {version('poollet')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Turns Kubernetes Machines into libvirt VMs. `poollet launch debian/13 web` makes one."""


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # or it chatters on standard error
    # A folder must be passable for QEMU as it appears, or a crash could leave it closed for good.
    os.umask(os.umask(0o077) & ~0o011)
    try:
        arguments = with_go_switches(sys.argv[1:])
        sys.exit(app(arguments, "poollet", standalone_mode=False))
    except typer.TyperException as error:
        if error.format_message().startswith("Usage:"):  # a group without its command
            print(error.format_message())
            sys.exit(error.exit_code)
        _fail(error.format_message(), error.exit_code)
    except (Fatal, Transient) as error:
        _fail(describe(error))
    except ModuleNotFoundError as error:
        if error.name not in _ONLY_ON_HOSTS:
            raise
        _fail(f"this command is for a Linux host, and needs the Python package {error.name}")
    except BrokenPipeError:
        sys.exit(141)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else describe(error))
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)


def _fail(message: str, status: int = 1) -> None:
    if message:
        # It may quote a condition, and so a tenant, who must not steer the terminal.
        line = "".join(each if each.isprintable() else "?" for each in " ".join(message.split()))
        print(f"poollet: {line}", file=sys.stderr)
    sys.exit(status)
