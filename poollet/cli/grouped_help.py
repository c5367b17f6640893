"""--help under headings. typer does that only through rich, which triples its time."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand, TyperGroup

COMMANDS = {
    "Running VMs": "ui launch import list show top start stop restart resize disk nic delete",
    "Getting into a VM": "ssh console screen logs explain tunnel expose",
    "Keeping data": "snapshot schedule clone file export image undelete protect unprotect",
    "Operating a cluster": "pools migrate drain uncordon fence revoke token tenant cpu-models",
    "Surviving the loss of a host": "failover drill recover control-plane",
    "Looking after one host, as root on it": (
        "init join doctor machines orphan backup halt measure"
    ),
    "Making clusters, and running poollet's parts": "cluster manifests demo run runtime controller",
}


class GroupedHelp(TyperCommand):
    """A command whose help has those headings."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups = defaultdict(list)
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                groups[getattr(parameter, "rich_help_panel", None) or "General"].append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)


class GroupedCommands(TyperGroup):
    """The root, whose help lists its commands by who uses them."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, names in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (f"{name:13}", _first_sentence(self.commands[name].help))
                        for name in names.split()
                    ]
                )


def _first_sentence(text: str | None) -> str:
    """With the next, where that points to another command."""
    first, _, rest = " ".join((text or "").split()).partition(". ")
    return f"{first}. {rest}" if rest.startswith("For ") else f"{first.rstrip('.')}."
