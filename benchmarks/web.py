"""The web console with 1,000 Machines, in Chromium."""

import time

from benchmarks.lab import ROUNDS, watched
from benchmarks.results import FLOOR, Row
from benchmarks.scale import add_a_thousand
from tests.lab.base import sh
from tests.lab.browser import Tab, chromium, served
from tests.lab.host import POOLLET
from tests.lab.standalone import User

# Gives the time of the first frame that shows a text.
_SHOWN = """text => new Promise(done => {
  const look = () => document.body?.textContent.includes(text)
    ? requestAnimationFrame(() => done(Date.now())) : setTimeout(look, 2);
  look();
})"""
_TRANSFERRED = """[...performance.getEntriesByType('navigation'),
  ...performance.getEntriesByType('resource')].reduce((sum, each) => sum + each.transferSize, 0)"""


def web_console(lab):
    rows = usable, change, size = (
        Row("the list of 1,000 Machines in a new tab, beside `poollet list`"),
        Row("from a watch seeing a change until the page shows it"),
        Row("the first page, compressed", "KiB"),
    )
    api = lab.cluster.api
    add_a_thousand(api)
    user = User(lab.folder, lab.cluster.kubeconfig.read_text())
    _, url = lab.enter(served(user))
    tab = Tab(lab.enter(chromium()), url)
    tab.sees("Needs attention")
    size.add(tab.page.evaluate(_TRANSFERRED) / 1024)
    for _ in range(ROUNDS):
        tab.page.goto("about:blank")
        with usable.timing(FLOOR):
            sh(POOLLET, "list", f"--kubeconfig={lab.cluster.kubeconfig}")
        began = time.time() * 1000
        tab.page.goto(f"{tab.origin}/#/machines", wait_until="commit")
        usable.add(tab.page.evaluate(_SHOWN, "1000 of 1000 Machines") - began)
    for number in range(ROUNDS):
        tab.page.evaluate(f"void (window.shown = ({_SHOWN})('pool-{number}'))")
        with watched(api) as until:
            api.patch(
                "Machine", f"web-{number}", spec={"machinePoolRef": {"name": f"pool-{number}"}}
            )
            until(bool)
            seen = time.time() * 1000
        change.add(tab.page.evaluate("window.shown") - seen)
    return rows
