"""The process itself: starting, stopping, being scraped, and passing keys on."""

import requests

from benchmarks.results import FLOOR, Row
from benchmarks.scale import await_ready
from tests.lab.host import POOLLET, poollet
from tests.lab.terminal import terminal

MANY = 50


def start_and_stop(lab):
    rows = ready, stop, help_ = (
        Row("start to ready"),
        Row("SIGTERM to exit"),
        Row("`poollet --help`"),
    )
    host = lab.host()
    for _ in range(5):
        with ready.timing():
            await_ready(host.launch())
        with stop.timing():
            host.stop()
        with help_.timing():
            poollet("--help")
    return rows


def scrape(lab):
    row, host = (
        Row(f"a scrape with {MANY} VMs"),
        lab.host(cpu_overcommit=MANY, metrics_secure="false"),
    )
    host.start(metrics_bind_address=f"127.0.0.1:{host.metrics_port}")
    for number in range(MANY):
        host.machine(f"web-{number}")
        host.guest(f"web-{number}").domain.suspend()
    for _ in range(9):
        with row.timing():
            text = requests.get(f"http://127.0.0.1:{host.metrics_port}/metrics").text
        assert text.count("poollet_vm_cpu_seconds_total{") == MANY
    return (row,)


def console(lab):
    row = Row("a key's echo, through agent and runtime")
    host = lab.host().start()
    virsh = "virsh", "-c", lab.virt.uri, "console", host.boot("web").id
    ours = POOLLET, "console", f"{host.api.namespace}/web", f"--kubeconfig={lab.cluster.kubeconfig}"
    for command, who in ((ours, ()), (virsh, (FLOOR,))):
        with terminal(*command) as screen:
            screen.ask_the_guest()
            screen.shows("nothing more")
            for _ in range(50):
                screen.shown = ""
                with row.timing(*who):
                    screen.type("x")
                    assert screen.shows("x", timeout=5)
            screen.type("\r")
            screen.shows("not found")
            screen.leave()
    return (row,)


def demo(_):
    row = Row("`poollet demo`, warm, to its end")
    poollet("demo")
    with row.timing():
        assert "Hello from" in poollet("demo").stdout
    return (row,)
