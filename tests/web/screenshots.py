"""`./dev screenshots`: each page, wide and narrow, into build/, and the README's picture."""

from tests.lab.base import ROOT
from tests.lab.browser import NARROW, WIDE, Tab, served

PAGES = {
    "": "No backup in two days",
    "machines": "4 of 4 Machines",
    "machines/default/web": "The console keeps half an hour",
    "machines/default/web/snapshots": "Consistency",
    "machines/default/web/console": "Summary",
    "machines/default/big": "0 of 1 pool",
    "launch": "Public SSH keys",
    "hosts": "CPUs and memory are",
    "backups": "Consistency",
    "trash": "default/old",
    "activity": "poollet drill alone",
}


def test_take_screenshots(alone, browser):
    (folder := ROOT / "build/screenshots").mkdir(parents=True, exist_ok=True)
    for name in ("web", "db", "cache", "old"):
        alone.operator("launch", "tiny", name, "--memory=160Mi", "--disk=8Mi")
    alone.operator("launch", "tiny", "big", "--memory=512Gi", "--no-wait")
    guest = alone.guest("web").await_boot()
    alone.operator("schedule", "create", "nightly", "web", "db", "--to=shelf", "--keep-backups=14")
    alone.operator("snapshot", "create", "web", "before-upgrade", "--to=shelf")
    alone.operator("stop", "cache")
    alone.operator("delete", "old", "--yes")
    guest.run(
        "while :; do dd if=/dev/zero of=/dev/vda count=$((RANDOM/9)); sleep 3; done 2>&- & true"
    )
    with served(alone.operator) as (_, url):
        tab = Tab(browser, url)
        tab.sees("Needs attention")
        tab.go("hosts")
        tab.button("Drill alone").click()
        tab.sees("has no PowerSwitch")
        tab.button("Dismiss").click()
        for path, sign in PAGES.items():
            tab.go(path)
            tab.sees(sign)
            if path.endswith("/web"):
                tab.page.wait_for_function(
                    "() => document.querySelector('polyline').points.length > 5", polling=500
                )
            if path.endswith("console"):
                tab.page.frame_locator("iframe").get_by_text("Connected").wait_for()
            for name, size, scheme in (("narrow", NARROW, "dark"), ("wide", WIDE, "light")):
                tab.page.set_viewport_size(size)
                tab.page.emulate_media(color_scheme=scheme)
                file = folder / f"{path.replace('/', '-') or 'overview'}-{name}.png"
                tab.page.screenshot(path=file, full_page=True)
            if path.endswith("/web"):
                tab.page.screenshot(path=ROOT / "docs/console.png")
            tab.check()
