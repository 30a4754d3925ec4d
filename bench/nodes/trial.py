"""A program that starts one runtime on the lab's nodes, and prints its figures as JSON.

usage: python -m bench.nodes.trial RUNTIME NODES MEGABYTES WORKLOAD...
"""

from __future__ import annotations

import faulthandler
import gc
import importlib
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Callable

from ..server import MB
from . import drivers
from .workloads import Workloads

#: The runs that count. One more comes first, as Ray is slow until it has touched its store's pages.
REPEATS = 3
#: Seconds between two runs, in which the runtime frees the values of the first.
PAUSE = 0.5
TIMEOUT = 600


def _megabytes(direction: str) -> float:
    """Reads what the kernel has counted at the login node's links, in which loopback is not."""
    counters = [f"/sys/class/net/{link}/statistics/{direction}_bytes" for link in ("eth0", "ib0")]
    return sum(int(Path(counter).read_text()) for counter in counters) / MB


def _run(prepare: Callable[[int], Callable[[], None]], seed: int) -> dict[str, float]:
    work = prepare(seed)
    gc.collect()
    time.sleep(PAUSE)
    sent, received, began = _megabytes("tx"), _megabytes("rx"), time.perf_counter()
    work()
    seconds = time.perf_counter() - began
    time.sleep(PAUSE)  # so that a copy in the background is counted too
    sent, received = _megabytes("tx") - sent, _megabytes("rx") - received
    return {"seconds": seconds, "sent": sent, "received": received}


def main(runtime: str, nodes: str, megabytes: str, *names: str) -> None:
    faulthandler.dump_traceback_later(TIMEOUT, exit=True)
    hosts = [f"node{number + 1}" for number in range(int(nodes))]
    driver = importlib.import_module(f"{drivers.__name__}.{runtime}_nodes").start(hosts)
    workloads = Workloads(driver, hosts, int(megabytes) * MB)
    workloads.await_nodes()
    figures = {}
    for name in names:
        _, *runs = (_run(getattr(workloads, name), seed) for seed in range(1 + REPEATS))
        figures[name] = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    print(f"\n{json.dumps(figures)}", flush=True)
    os._exit(0)  # the lab's end stops the runtime sooner than its own shutdown would


if __name__ == "__main__":
    main(*sys.argv[1:])
