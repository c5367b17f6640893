"""The list of commands."""

import typer

from poollet.cli import app
from poollet.cli.grouped_help import COMMANDS


def test_each_command_is_under_one_heading():
    listed = " ".join(COMMANDS.values()).split()
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)
