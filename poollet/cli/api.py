"""What the commands share that work through the API."""

import os
import signal
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from poollet.base.errors import Fatal, Transient
from poollet.base.options import Duration, StateOptions
from poollet.cli.settings import Settings
from poollet.cli.values import ValueType
from poollet.options import LogOptions, UserOptions, joined_kubeconfig

if TYPE_CHECKING:
    from poollet.client.session import Session

T = TypeVar("T")
API_OPTIONS = (UserOptions, StateOptions)
_OUR_POLICY = "ValidatingAdmissionPolicy 'poollet-"
_ONLY_LOOKS = (
    "a joined host may only look, so that a stolen one can do no harm. Run this on the first "
    "host, or with its /var/lib/poollet/kubeconfig as ~/.kube/config"
)


def _complete_name(context: typer.Context, incomplete: str) -> list[str]:
    from poollet.api.compute import Machine
    from poollet.api.meta import metadata_of
    from poollet.kube.client import Scope

    async def names(session: "Session") -> list[str]:
        machines, _ = await session.kube.list(metadata_of(Machine), Scope(session.namespace))
        return [each.name for each in machines if each.name.startswith(incomplete)]

    try:
        settings = Settings(context.params, context.params.get("config"))
        return with_session(settings, context.params.get("namespace") or "", names)
    except (Fatal, Transient, OSError):
        return []


_NAME_HELP = "A Machine, as NAME or NAMESPACE/NAME."
Name = Annotated[str, typer.Argument(help=_NAME_HELP, autocompletion=_complete_name)]
Names = Annotated[list[str], typer.Argument(help=_NAME_HELP, autocompletion=_complete_name)]
Namespace = Annotated[
    str, typer.Option("--namespace", "-n", help="Else that of the kubeconfig's context.")
]
Listed = Annotated[
    str, typer.Option("--namespace", "-n", help="Else the context's, or all that you may see.")
]
Everywhere = Annotated[
    bool, typer.Option("--all-namespaces", "-A", help="Whatever the context says.")
]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return at once.")]
Timeout = Annotated[
    str, typer.Option(metavar="DURATION", help="How long to wait, a download aside.")
]


def seconds(duration: str, flag: str = "--timeout") -> float:
    try:
        return float(ValueType(Duration).parse(duration))
    except ValueError as error:
        raise Fatal(f"{flag}: {error}") from None


def limit_of(timeout: str, no_wait: bool) -> float | None:
    return None if no_wait else seconds(timeout)


def users_kubeconfig(settings: Settings) -> str:
    """As kubectl finds it. A config file's is the host's own identity, and does not count."""
    if named := settings.outside_the_file(UserOptions).get("kubeconfig"):
        return str(named)
    usual = os.path.expanduser("~/.kube/config")
    return os.environ.get("KUBECONFIG") or (usual if os.path.exists(usual) else "")


def find_kubeconfig(settings: Settings) -> str:
    """Empty for a pod's own credentials."""
    if found := users_kubeconfig(settings):
        return found
    own = settings.get(StateOptions).state_dir / "kubeconfig"
    if os.access(own, os.R_OK):
        return str(own)
    if in_config_file := settings.get(UserOptions).kubeconfig:
        return str(in_config_file)
    if os.access(joined := joined_kubeconfig(settings.get(StateOptions)), os.R_OK):
        return str(joined)
    if os.path.exists(own):
        raise Fatal(f"this host's {own} can't be read: try sudo, or give --kubeconfig")
    if not os.environ.get("KUBERNETES_SERVICE_HOST"):
        raise Fatal(
            "there is no kubeconfig, and no standalone poollet has run here: give --kubeconfig"
        )
    return ""


def has_kubeconfig(settings: Settings) -> bool:
    try:
        find_kubeconfig(settings)
    except Fatal:
        return False
    return True


def with_session(
    settings: Settings, namespace: str, work: Callable[["Session"], Awaitable[T]]
) -> T:
    import asyncio

    from poollet.api.compute import POOL_USER_PREFIX
    from poollet.client.progress import ProgressOutput
    from poollet.client.session import open_session
    from poollet.logs import configure_logs

    async def connected() -> T:
        if task := asyncio.current_task():  # so that it can clean up, as after Ctrl-C
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        async with open_session(kubeconfig, namespace, progress) as session:
            return await work(session)

    configure_logs(LogOptions(log_level="error"))
    kubeconfig = find_kubeconfig(settings)
    progress = ProgressOutput()
    try:
        return asyncio.run(connected())
    except asyncio.CancelledError:
        raise typer.Exit(128 + signal.SIGTERM) from None
    except (Fatal, Transient) as error:
        is_hosts_own = kubeconfig == str(joined_kubeconfig(settings.get(StateOptions)))
        if is_hosts_own and any(each in str(error) for each in (POOL_USER_PREFIX, _OUR_POLICY)):
            raise Fatal(f"{_ONLY_LOOKS} ({error})") from None
        raise
    finally:
        progress.clear()
