"""Starts a real browser for the dashboard's benchmarks and tests."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING, Iterator

if TYPE_CHECKING:
    from playwright.sync_api import Browser


@contextlib.contextmanager
def chromium(path: str) -> Iterator[Browser]:
    """Starts Chromium with name lookups turned off, so that it reaches only 127.0.0.1."""
    from playwright.sync_api import sync_playwright

    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    # Chromium makes a socket under TMPDIR, and dies if the socket's path is over 107 bytes.
    env: dict[str, str | float | bool] = {**os.environ, "TMPDIR": "/tmp"}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[offline], env=env)
        with contextlib.closing(browser):
            yield browser
