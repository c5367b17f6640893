"""The web console in Chromium, against a real cluster and guest."""

import re
import signal

import pytest
import requests
import yaml
from playwright.sync_api import expect

from tests.lab.base import eventually, sh
from tests.lab.browser import Tab, served
from tests.lab.cloud import frozen
from tests.lab.images import bios_disk, guest_files

MARKUP = "<img src=x onerror=alert(1)>"


def launch(tab, name, image="tiny", **more):
    tab.go("launch")
    for field, value in {"image": image, "name": name, "memory": "160Mi", **more}.items():
        tab.page.locator(f"[name={field}]").fill(value)
    tab.button("Launch").click()


def test_a_machine_is_launched_used_and_deleted(alone, browser):
    with served(alone.operator) as (server, url):
        tab = Tab(browser, url)
        page = tab.page
        tab.sees("Nothing. All is as it was asked for.")
        tab.check()
        Tab(browser, url).sees("this link has been used")

        launch(tab, "web", cpus="many")
        tab.sees("is no whole number")
        expect(page.locator("[name=memory]")).to_have_value("160Mi")
        page.locator("[name=cpus]").fill("1")
        tab.button("Show as a command and YAML").click()
        tab.sees("poollet launch tiny web --cpus=1 --memory=160Mi")
        tab.sees("kind: Machine")
        tab.check()
        tab.button("Launch").click()
        tab.sees("web runs on host alone, and waits for nothing")
        expect(page.get_by_role("img", name="CPU")).to_be_visible()
        tab.check()

        page.get_by_role("link", name="Console").click()
        console = page.frame_locator("iframe")
        alone.guest("web").await_boot()
        expect(console.get_by_role("status")).to_contain_text("Connected")
        console.locator("textarea").first.press_sequentially("echo $((6*7))'<b>'\n")
        expect(console.locator(".xterm-rows")).to_contain_text("42<b>")
        page.go_back()

        involved = {"kind": "Machine", "namespace": "default", "name": "web"}
        involved["uid"] = alone.api.get("Machine", "web")["metadata"]["uid"]
        alone.api.put("Event", "odd", involvedObject=involved, message=MARKUP)
        tab.sees(MARKUP)

        with frozen(alone.process):
            tab.button("Stop").click()
            eventually(lambda: alone.api.get("Machine", "web")["spec"]["power"] == "Off")
            tab.button("Cancel").click()
            tab.sees("only the wait has ended")
        tab.sees("It does not run.")
        tab.button("Dismiss").last.click()

        tab.go("machines?state=Pending")
        expect(page.get_by_label("Any state")).to_have_value("Pending")
        tab.go("machines?q=web")
        page.get_by_label("Select default/web").check()
        tab.check()
        tab.button("Delete").click()
        tab.confirm("Stop default/web, and move all disks and snapshots to the trash?")
        tab.sees("There are no Machines yet")
        tab.go("trash")
        tab.button("Purge web").click()
        tab.confirm("Purge default/web")
        tab.sees("The trash is empty")

        server.send_signal(signal.SIGSTOP)
        tab.sees("Not live")
        server.send_signal(signal.SIGCONT)
        expect(page.get_by_text("Not live")).to_have_count(0)
        assert tab.errors == []


def test_it_refuses_other_sites_other_names_and_strangers(alone):
    with served(alone.operator) as (_, url):
        origin, link = url.split("/#link=")
        key = requests.post(f"{origin}/api/sign-in", json={"link": link}).json()["key"]
        own = {"Authorization": f"Bearer {key}"}
        socket = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
        }
        for path, more, fine in (("me", {}, 200), ("live", socket, 101)):
            for headers, status in (
                (own, fine),
                ({}, 401),
                (own | {"Origin": "http://127.0.0.1:1"}, 403),
                (own | {"Origin": "null"}, 403),
                (own | {"Sec-Fetch-Site": "cross-site"}, 403),
                (own | {"Host": "rebound.example"}, 421),
            ):
                how = {"headers": headers | more, "stream": True}
                with requests.get(f"{origin}/api/{path}", **how) as reply:
                    assert reply.status_code == status, headers
        assert "script-src 'self';" in requests.get(origin).headers["Content-Security-Policy"]
        assert requests.post(f"{origin}/api/sign-in", json={"token": "x"}).status_code == 409


def test_in_a_team_each_has_their_own_rights(alone, browser):
    tenant = alone.tenant("acme", "--cpus=2", "--share=tiny")
    alone.operator("launch", "tiny", "hidden", "--no-wait", "--memory=64Gi")
    config = yaml.safe_load((tenant.home / ".kube/config").read_text())
    link = eventually(lambda: alone.operator.attempt("ui", f"--link={alone.console}").stdout)

    tab = Tab(browser, alone.console, ignore_https_errors=True)
    tab.page.get_by_label("Your token").fill("wrong")
    tab.button("Sign in").click()
    tab.sees("does not accept our credentials")
    tab.check()
    tab.page.get_by_label("Your token").fill(config["users"][0]["user"]["token"])
    tab.button("Sign in").click()
    tab.sees("0 of 2")
    assert "hidden" not in tab.page.inner_text("main")
    tab.go("backups")
    tab.page.get_by_label("Another target").fill("shelf")
    tab.button("List its backups").click()
    tab.sees("Backups in shelf")
    tab.sees(re.compile(r"it has had no backup|It has none\."))
    tab.check()
    tab.go("hosts")
    tab.sees("alone")
    expect(tab.page.locator("main button")).to_have_count(0)
    sh("ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", key := tenant.home / "key")
    launch(tab, "big", cpus="4", memory="1Gi", **{"ssh-key": key.with_suffix(".pub").read_text()})
    tab.sees("quota is too small")
    launch(tab, "big", image="/etc/shadow")
    tab.sees("can't be a path")

    operator = Tab(browser, link.strip(), ignore_https_errors=True)
    operator.sees(re.compile("0 of 1 pool"))
    operator.go("hosts")
    operator.button("Drill alone").click()
    operator.sees("pool alone has no PowerSwitch")
    operator.sees("without alone the control plane would have no quorum")
    operator.check()
    operator.go("machines/default/hidden")
    operator.sees("There are no figures now.")
    operator.button("Resize").click()
    operator.page.go_back()
    expect(operator.page.get_by_role("dialog")).to_have_count(0)
    tab.button("Sign out").click()
    tab.sees("Sign in to poollet")
    alone.operator("delete", "hidden", "--purge", "--yes")


@pytest.mark.slow
def test_the_days_work(alone, browser, folder):
    files = guest_files() / "kernel", guest_files() / "initramfs"
    disk = bios_disk(folder / "My Disk.raw", *files, "console=tty0 console=ttyS0")
    alone.api.put("MachineProfile", "desk", spec={"screen": True, "firmware": "BIOS"})
    with served(alone.operator) as (_, url):
        tab = Tab(browser, url)
        page = tab.page
        tab.sees("Needs attention")
        tab.go("launch")
        page.get_by_text("Upload an image").click()
        page.get_by_label("A disk image or an ISO").set_input_files(disk)
        tab.sees("It is now the image my-disk-raw")
        launch(tab, "desk", "my-disk-raw", profile="desk")
        tab.sees("desk runs on host alone")
        guest = alone.guest("desk").await_boot()

        page.get_by_role("link", name="Screen").click()
        screen = page.frame_locator("iframe")
        expect(screen.get_by_role("status")).to_contain_text("Connected")
        expect(screen.locator("canvas")).to_be_visible()
        tab.button("Paste", screen).click()
        screen.get_by_label("Text to type").fill("Hi!\n")
        tab.button("Type it", screen).click()
        tab.button("Ctrl-Alt-Del", screen).click()
        tab.button("Restart").click()
        expect(screen.get_by_role("status")).to_contain_text("Not connected")
        expect(screen.get_by_role("status")).to_contain_text("Connected.")
        guest.await_boot(2)

        tab.go("machines/default/desk")
        dialog = tab.act("Add a disk", disk="data", size="lots")
        expect(dialog.get_by_role("alert")).to_contain_text("--size")
        tab.check()
        dialog.locator("[name=size]").fill("8Mi")
        dialog.locator("[type=submit]").click()
        expect(tab.button("Remove disk data")).to_be_visible()
        tab.act("Add a NIC", nic="eth1")
        tab.button("Remove NIC eth1").click()
        tab.sees('NIC "eth1" is removed')
        tab.act("Resize", disk="data=+8Mi")
        tab.sees("16 MiB")

        tab.go("machines/default/desk/snapshots")
        tab.act("Take a snapshot", snapshot="first", to="shelf")
        expect(tab.button("Restore backup first")).to_be_visible()
        tab.check()
        tab.button("Restore snapshot first").click()
        tab.confirm("Stop default/desk, and bring it back to snapshot first?")
        tab.sees("is restored from snapshot first")
        tab.act("Clone backup first", new="copy")
        tab.sees("copy is running")

        tab.go("backups")
        tab.act("Add a schedule", schedule="nightly", machines="desk", to="shelf")
        tab.sees("all backups in shelf")
        tab.check()

        # It waits for capacity, and outlives its tab.
        launch(tab, "huge", memory="512Gi")
        tab.sees("0 of 1 pool")
        later = tab.page.context.new_page()
        page.close()
        later.goto(f"{tab.origin}/#/activity")
        later.get_by_role("button", name="Cancel").click()
        expect(later.get_by_text("interrupted").first).to_be_visible()
        expect(later.get_by_text("what was made for it is removed again")).to_be_visible()
        assert tab.errors == []
