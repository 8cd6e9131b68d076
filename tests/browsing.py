"""Debian's Chromium, for tests and timings of the HTML page."""

import shutil
from contextlib import contextmanager

_QUIET = ["--disable-background-networking", "--disable-component-update", "--no-pings"]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        path = shutil.which("chromium")
        yield driver.chromium.launch(executable_path=path, args=_QUIET, timeout=120_000)
