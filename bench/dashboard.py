"""How soon the dashboard opens on a large cluster, and how much watching slows down tasks."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import time
from typing import TYPE_CHECKING, ContextManager, Iterator

from .browser import chromium
from .cluster import Cluster, standing_cluster
from .simulated import WORKER_CPUS, build_program
from .table import Baseline, Row, TimesBaseline, Under
from .testbed import Testbed, Unavailable, check

if TYPE_CHECKING:
    from playwright.sync_api import Browser


def _chromium() -> ContextManager[Browser]:
    path = shutil.which("chromium")
    if not path:
        raise Unavailable("it needs Chromium")
    return chromium(path)


@contextlib.contextmanager
def _watching(browser: Browser, cluster: Cluster) -> Iterator[float]:
    """Opens the dashboard, and yields the milliseconds until the jobs and timeline were drawn."""
    url = cluster.ask("dashboard")["url"]
    with browser.new_page() as page:
        page.goto(url, wait_until="commit")
        drawn = "document.querySelector('.chart canvas') && performance.now()"
        yield float(page.wait_for_function(f"() => {drawn}").json_value())


def opening(testbed: Testbed) -> list[Row]:
    tasks, workers = testbed.sizes.finished, testbed.sizes.workers
    program = build_program(testbed, "crowd")
    with _chromium() as browser, standing_cluster(testbed) as small:
        small.sortie("run", "--", "true")
        with standing_cluster(testbed, cpus=0) as large:
            flags = ["--dir", large.dir, "--workers", workers, "--cpus", WORKER_CPUS]
            joined = subprocess.Popen([program, *map(str, flags), "--time", "500ms"])
            large.sortie("submit", "--array", f"1-{tasks}", "--", "true")
            while not large.ask("status", 1)["ended"]:
                check(joined.poll() is None, "the simulated workers have gone")
                time.sleep(0.2)
            check(len(large.ask("workers")) == workers, f"not {workers} workers")

            def milliseconds(cluster: Cluster) -> float:
                with _watching(browser, cluster) as taken:
                    return taken

            ours, theirs = testbed.in_turns(
                lambda: milliseconds(large), lambda: milliseconds(small)
            )
        joined.wait()
    work = f"The dashboard opens on {tasks:,} finished tasks and {workers:,} simulated workers"
    return [Row(work, ours, "ms", Under(1000), True, Baseline("on one task", theirs))]


def watched(testbed: Testbed) -> list[Row]:
    count = testbed.sizes.commands * 4
    with _chromium() as browser, standing_cluster(testbed) as cluster:
        cluster.sortie("run", "--", "true")

        def rate() -> float:
            return count / cluster.sortie("run", "--array", f"1-{count}", "--", "/bin/true").seconds

        def rate_watched() -> float:
            with _watching(browser, cluster):
                return rate()

        ours, theirs = testbed.in_turns(rate_watched, rate)
    work = f"{count:,} runs of `/bin/true`, watched from a browser on the same cores"
    return [Row(work, ours, "tasks/s", TimesBaseline(0.95), True, Baseline("unwatched", theirs))]
