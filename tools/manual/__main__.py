"""Writes the pages into docs/."""

from pathlib import Path

from tools.manual.pages import PAGES

for name, page in PAGES.items():
    Path("docs", name).write_text(page())
