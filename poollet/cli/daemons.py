"""The commands that keep running."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from poollet.cli.grouped_help import GroupedHelp
from poollet.cli.idle_options import (
    UpstreamFlags,
    check_upstream_flags,
    idle_in_controller,
    idle_in_run,
    idle_in_runtime,
)
from poollet.cli.settings import Settings, takes
from poollet.images.options import ImageOptions
from poollet.options import (
    AgentOptions,
    BackupOptions,
    ChassisOptions,
    ControllerOptions,
    ElectionOptions,
    IdentityOptions,
    LogOptions,
    MonitoringOptions,
    OvnOptions,
    RunOptions,
    ServerOptions,
    SocketOptions,
)
from poollet.runtime.options import RuntimeOptions

app = typer.Typer()
Kernel = Annotated[
    Path | None,
    typer.Option(help="A vmlinuz-VERSION with modules in /lib/modules, where there is no apt."),
]

_HOST_OPTIONS: tuple[type[Any], ...] = (
    AgentOptions,
    RunOptions,
    IdentityOptions,
    ElectionOptions,
    ServerOptions,
    MonitoringOptions,
    RuntimeOptions,
    BackupOptions,
    OvnOptions,
    ChassisOptions,
)
RUN_OPTIONS = (*_HOST_OPTIONS, LogOptions, UpstreamFlags)


@app.command(cls=GroupedHelp)
@takes(*RUN_OPTIONS)
def run(settings: Settings) -> None:
    """Run the host agent, with its libvirt runtime."""
    options = [settings.get(each) for each in _HOST_OPTIONS]
    _start_logs(settings, idle_in_run(settings))
    from poollet.daemons.agent import HostSettings, run_host
    from poollet.daemons.process import run_until_stopped

    run_until_stopped(run_host(HostSettings(*options), settings.outside_the_file(*_HOST_OPTIONS)))


@app.command(cls=GroupedHelp)
@takes(SocketOptions, LogOptions, RuntimeOptions, UpstreamFlags)
def runtime(settings: Settings) -> None:
    """Run the libvirt runtime alone, for any IRI client."""
    options = settings.get(RuntimeOptions)
    socket = settings.get(SocketOptions)
    _start_logs(settings, idle_in_runtime(settings))
    from poollet.daemons.process import run_until_stopped
    from poollet.daemons.runtime import run_runtime

    run_until_stopped(run_runtime(options, socket))


@app.command(cls=GroupedHelp)
@takes(ControllerOptions, ImageOptions, OvnOptions, LogOptions)
def controller(settings: Settings) -> None:
    """Run the cluster's controllers: scheduling, networks, fleets, volumes and DNS."""
    options = settings.get(ControllerOptions)
    ovn = settings.get(OvnOptions)
    _start_logs(settings, idle_in_controller(settings))
    from poollet.daemons.controller import run_controller
    from poollet.daemons.process import run_until_stopped

    run_until_stopped(run_controller(options, settings.get(ImageOptions), ovn))


@app.command()
def demo(kernel: Kernel = None) -> None:
    """Boot a tiny guest from nothing, with a private control plane and libvirt."""
    from poollet.daemons.process import run_until_stopped
    from poollet.demo.demo import run_demo
    from poollet.logs import configure_logs

    configure_logs(LogOptions(log_level="error"))
    run_until_stopped(run_demo(kernel))


@app.command()
def measure(
    rounds: Annotated[int, typer.Option(min=1, max=100, help="Each figure is their median.")] = 5,
    folder: Annotated[
        Path,
        typer.Option(exists=True, file_okay=False, resolve_path=True, help="The disks go there."),
    ] = Path("/var/tmp"),
    kernel: Kernel = None,
) -> None:
    """Time guests' starts and writes on this host, against libvirt alone. It touches no guest."""
    from poollet.cli.output import print_table
    from poollet.daemons.process import run_until_stopped
    from poollet.demo import measure as measuring
    from poollet.logs import configure_logs

    async def work() -> None:
        domain_type, results = await measuring.measure(
            rounds, folder, kernel, lambda text: print(text, file=sys.stderr)
        )
        rows = (
            [work, f"{plain:,.0f} ms", f"{ours:,.0f} ms", f"{ours / plain:.2f}"]
            for work, plain, ours in results
        )
        print_table(["WORK", "LIBVIRT ALONE", "POOLLET", "RATIO"], rows)
        if domain_type != "kvm":
            print("These guests ran without KVM, so this says little of real ones.")

    configure_logs(LogOptions(log_level="error"))
    run_until_stopped(work())


def _start_logs(settings: Settings, warnings: Iterable[str] = ()) -> None:
    import structlog

    from poollet.logs import configure_logs

    configure_logs(settings.get(LogOptions))
    for warning in (*check_upstream_flags(settings), *warnings):
        structlog.get_logger().warning(warning)
