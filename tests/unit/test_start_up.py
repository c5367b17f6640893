import os
import sys

import pytest
import typer

from poollet.cli import app
from poollet.cli.start_up import narrowed_to
from tests.lab.base import sh

ALL_COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", ALL_COMMANDS)
def test_a_command_is_built_without_most_others(name):
    built = typer.main.get_command(narrowed_to(name, app)).commands
    assert name in built
    assert len(built) < len(ALL_COMMANDS) / 3


@pytest.mark.parametrize("name", ["lsit", "--help", "create", ""])
def test_any_other_word_gets_all_commands(name):
    assert narrowed_to(name, app) is app


@pytest.mark.parametrize("trust_store", [None, "/etc/own.pem"])
def test_importing_the_libraries_leaves_the_trust_store_and_rich_usable(trust_store, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    if trust_store:
        monkeypatch.setenv("SSL_CERT_FILE", trust_store)
    script = """
import os, sys
from poollet.cli.start_up import import_common_libraries
import_common_libraries()
assert "rich" not in sys.modules
import rich.console
print(os.environ.get("SSL_CERT_FILE"))
"""
    assert sh(sys.executable, "-c", script).strip() == str(os.environ.get("SSL_CERT_FILE"))


def test_an_agent_loads_no_large_library_that_it_does_not_use():
    script = """
import sys, poollet.cli, poollet.daemons.process, poollet.daemons.runtime
def instead_of_running(job):
    job.close()
    print(*sys.modules)
poollet.daemons.process.run_until_stopped = instead_of_running
sys.argv = ["poollet", "run", "--pool-name=one", "--reserved-memory=1.5Gi"]
poollet.cli.main()
"""
    loaded = set(sh(sys.executable, "-c", script).split())
    assert "poollet.daemons.agent" in loaded
    assert not {"kubernetes", "pydantic", "requests", "pyroute2", "ovs", "dns", "PIL"} & loaded
