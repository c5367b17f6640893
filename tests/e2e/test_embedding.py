import os
import re
import sys

import poollet
from tests.lab.base import ROOT, eventually, process
from tests.lab.host import POOLLET, Daemon

MANUAL = (ROOT / "docs/reference/embedding.md").read_text()


def test_the_manual_names_the_whole_public_api():
    assert all(f"`{name}" in MANUAL and getattr(poollet, name) for name in poollet.__all__)


def test_the_manuals_example_runs_a_machine(make_host, api, virt, folder):
    host = make_host(pool_name="embedded")
    (folder / "example.py").write_text(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1])
    flags = {
        "address": folder / "iri.sock",
        "state_dir": folder / "runtime",
        "libvirt_uri": virt.uri,
    }
    runtime = Daemon([POOLLET, "runtime"], folder, flags).launch()
    environment = os.environ | {"KUBECONFIG": str(host.flags["kubeconfig"])}
    try:
        with process(
            sys.executable, "-u", "example.py", log=folder / "log", cwd=folder, env=environment
        ):
            host.machine("web", image=None)
            api.await_state("web", "Running")
            eventually(lambda: "the pool is registered" in (folder / "log").read_text())
    finally:
        runtime.kill()
