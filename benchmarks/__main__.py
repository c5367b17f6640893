"""Prints medians, each with its p95 in brackets, and writes JSON and a chart to build/bench."""

import contextlib
import sys
from pathlib import Path

from benchmarks import (
    control,
    daemon,
    guests,
    images,
    importing,
    login,
    machines,
    many_hosts,
    migration,
    neighbours,
    nights,
    ovn,
    results,
    scale,
    snapshots,
    takeover,
    tunnels,
    web,
)
from benchmarks.lab import Lab
from tests.lab.base import scratch_folder
from tests.lab.debian import cloud_guest
from tests.lab.images import download_then_leave_the_network

ALL = {
    each.__name__: each
    for each in (
        machines.life,
        machines.many,
        guests.first_answer,
        login.login,
        guests.idle_memory,
        images.large_image,
        importing.importing,
        migration.migration,
        snapshots.snapshots,
        snapshots.backups,
        nights.nights,
        tunnels.tunnels,
        ovn.in_force,
        ovn.many_ports,
        scale.thousand,
        scale.listing,
        web.web_console,
        scale.strangers,
        many_hosts.many_hosts,
        neighbours.bad_neighbours,
        control.unbound,
        control.scheduler,
        control.large_set,
        control.names,
        daemon.start_and_stop,
        daemon.scrape,
        daemon.console,
        daemon.demo,
        takeover.takeover,
    )
}

if unknown := set(sys.argv[1:]) - ALL.keys():
    sys.exit(f"there is no benchmark {min(unknown)}, only {', '.join(ALL)}")
chosen = sys.argv[1:] or ALL
if "login" in chosen:
    cloud_guest()
download_then_leave_the_network()
(output := Path("build/bench")).mkdir(parents=True, exist_ok=True)
rows = []
for name in chosen:
    with scratch_folder() as folder, contextlib.ExitStack() as stack:
        rows += (new := ALL[name](Lab(folder, stack)))
    print(f"\n{name}\n\n{results.table(new)}", flush=True)
    (output / "results.json").write_text(results.as_json(rows))
    (output / "chart.svg").write_text(results.chart(rows))
