"""`why`, `workers` and the dashboard show where a large value is, and where it is going."""

import concurrent.futures
import os
import re
import signal

from playwright.sync_api import expect

import sortie
from harness import wait_until

SIZE = 4 << 20


def test_a_value_is_shown_at_rest_and_on_its_way(cluster, page):
    cluster("up", "--local-workers", 0)
    url = cluster.json("dashboard")["url"]
    _, maker = cluster.add_worker("--cpus", 1, "--resource", "maker=1")
    _, reader = cluster.add_worker("--cpus", 1, "--resource", "reader=1")
    held = f"worker {maker['id']} on {maker['host']} holds 1 value (4M), 4M nowhere else"

    with sortie.Executor(dir=cluster.dir) as pool:
        made = [pool.options(uses="maker=1").submit(bytes, SIZE)]
        concurrent.futures.wait(made)
        assert f"Its large values:\n  {held}\n" in cluster("why", 1).stdout
        assert f"Its result:\n  {held}\n" in cluster("why", 1, 0).stdout
        assert "holds 1 value (4M), 4M nowhere else" in cluster("workers").stdout.splitlines()[1]
        page.goto(f"{url}#/jobs/1/0")
        expect(page.get_by_label("Result")).to_contain_text("4M1 value · 4M nowhere else")
        page.goto(f"{url}#/workers")
        expect(page.get_by_role("row", name="4M nowhere else")).to_have_count(1)

        os.kill(maker["pid"], signal.SIGSTOP)  # so the transfer lasts until it has been seen
        try:
            length = pool.options(uses="reader=1").submit(len, *made)
            (transfer,) = wait_until(lambda: cluster.json("workers")[1]["values"]["transfers"])
            assert (transfer["job"], transfer["task"]) == (1, "0")
            assert SIZE < transfer["bytes"] < SIZE + 1000  # it is pickled
            fetching = rf"fetching its inputs.*worker {reader['id']} on \S+ (is fetching|waits)"
            wait_until(lambda: re.search(fetching, cluster("why", 1, 1).stdout, re.S))
            expect(page.get_by_label("Transfers")).to_contain_text("the result of task 04M")
        finally:
            os.kill(maker["pid"], signal.SIGCONT)
        assert length.result() == SIZE
        expect(page.get_by_label("Transfers")).to_be_hidden()

        made.clear()  # `del` would not drop it, as Playwright keeps a copy of the local variables
        wait_until(lambda: "values" not in cluster.json("why", 1))
        assert [worker["values"]["bytes"] for worker in cluster.json("workers")] == [0, 0]
