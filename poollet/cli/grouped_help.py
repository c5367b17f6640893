"""--help with options under headings. typer does that only through rich, which triples its time."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand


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
