"""From a form's values to a command."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.main import get_command

from poollet.base.errors import Fatal
from poollet.cli import app
from poollet.web.actions import ACTIONS, invocation


@pytest.mark.parametrize("name", ACTIONS)
def test_each_field_is_an_argument_of_its_command(name):
    command = get_command(app)
    for word in name.split():
        command = command.commands[word]
    flags = {flag for each in command.params for flag in each.opts if flag.startswith("-")}
    fields = ACTIONS[name].fields
    assert {each.flag for each in fields if each.flag} <= flags
    positional = [each for each in command.params if not each.opts[0].startswith("-")]
    assert sum(not each.flag for each in fields) <= len(positional)


@given(st.sampled_from(sorted(ACTIONS)), st.text("-=/ ,.\nayes") | st.just("--kubeconfig=/x"))
def test_no_value_becomes_an_option(name, text):
    fields = ACTIONS[name].fields
    try:
        arguments = invocation(name, {each.name: text for each in fields}).arguments
    except Fatal:
        return
    options = {each.partition("=")[0] for each in arguments if each.startswith("-")}
    assert options <= {each.flag for each in fields}


def test_text_for_a_file_names_no_file():
    values = {"image": "tiny", "name": "web", "user-data": "/etc/shadow", "kubeconfig": "/x"}
    arguments, files = invocation("launch", values)
    assert arguments == ["launch", "tiny", "web", "--user-data=user-data"]
    assert files == {"user-data": "/etc/shadow"}
