"""Debian's Chromium, at a web console."""

import contextlib
import re
import subprocess

from playwright.sync_api import expect, sync_playwright

from tests.lab.base import ROOT
from tests.lab.host import POOLLET

WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 375, "height": 740}
_AXE = ROOT / "node_modules/axe-core/axe.min.js"
expect.set_options(timeout=90_000)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path="/usr/bin/chromium")


@contextlib.contextmanager
def served(user):
    """`poollet ui`, as that user runs it. Gives its process, and the URL that it prints."""
    command = [POOLLET, "ui", "--no-browser", "--port=0"]
    how = {"env": user.environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **how) as server:
        try:
            yield server, server.stdout.readline().strip()
        finally:
            server.kill()
        assert server.stderr.read() == ""


class Tab:
    """No script may fail in it, and nothing may break the content policy."""

    def __init__(self, browser, url, **options):
        self.page = browser.new_context(viewport=WIDE, **options).new_page()
        self.page.set_default_timeout(90_000)
        self.errors = []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", self._note)
        self.origin = re.match(r"https?://[^/]+", url)[0]
        self.page.goto(url)

    def _note(self, message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            self.errors.append(message.text)

    def go(self, path):
        self.page.goto(f"{self.origin}/#/{path}")

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def act(self, name, **fields):
        """Presses a button, and sends its form."""
        self.button(name).click()
        dialog = self.page.get_by_role("dialog")
        for field, value in fields.items():
            dialog.locator(f"[name={field}]").fill(value)
        dialog.locator("[type=submit]").click()
        return dialog

    def confirm(self, question):
        dialog = self.page.get_by_role("alertdialog")
        expect(dialog).to_contain_text(question)
        self.button("Yes", dialog).click()

    def check(self):
        """That it is accessible, in the light and in the dark, and fits a phone."""
        self.page.evaluate(_AXE.read_text())
        for size, scheme in ((NARROW, "dark"), (WIDE, "light")):
            self.page.set_viewport_size(size)
            self.page.emulate_media(color_scheme=scheme)
            found = self.page.evaluate("axe.run({iframes: false, preload: false})")["violations"]
            assert [(each["id"], each["nodes"][0]["html"]) for each in found] == []
            assert self.page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        assert self.errors == []
