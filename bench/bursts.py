"""A program that submits bursts of calls, a few of them long, to sortie or to Parsl.

usage: bursts.py sortie SITE-FILE | parsl ADDRESS
It prints the seconds from the first submission to the last result.
"""

from __future__ import annotations

import contextlib
import random
import sys
import time
from concurrent.futures import Future
from typing import Callable, Iterator

# The nodes have few cores. With more, the result would mostly show how fast Pythons can start.
BLOCKS, CPUS, IDLE = 4, 2, 5
BURSTS, BURST_TASKS, BURST_PERIOD = 3, 16, 25
LONGEST = 25

Submit = Callable[[float], "Future[float]"]


def bursts() -> list[list[float]]:
    """Returns the seconds of each task in each burst, drawn from a Pareto distribution."""
    draw = random.Random(1)
    return [
        [min(1.5 * draw.paretovariate(1.2), LONGEST) for _ in range(BURST_TASKS)]
        for _ in range(BURSTS)
    ]


def sleep_for(seconds: float) -> float:
    import time  # Parsl sends a function without its globals

    time.sleep(seconds)
    return seconds


@contextlib.contextmanager
def with_sortie(site: str) -> Iterator[Submit]:
    import sortie

    with sortie.Executor(site=site) as pool:
        yield lambda seconds: pool.submit(sleep_for, seconds)


@contextlib.contextmanager
def with_parsl(address: str) -> Iterator[Submit]:
    """Uses the settings that Parsl's manual recommends for paying least under a varying load."""
    import parsl
    from parsl.executors.high_throughput.manager_selector import BlockIdManagerSelector
    from parsl.launchers import SimpleLauncher
    from parsl.providers import SlurmProvider

    provider = SlurmProvider(
        nodes_per_block=1,
        cores_per_node=CPUS,
        init_blocks=0,
        min_blocks=0,
        max_blocks=BLOCKS,
        walltime="00:10:00",
        launcher=SimpleLauncher(),
    )
    executor = parsl.HighThroughputExecutor(
        provider=provider,
        address=address,  # without an address, Parsl asks an outside host for one
        max_workers_per_node=CPUS,
        manager_selector=BlockIdManagerSelector(),
    )
    config = parsl.Config(
        executors=[executor],
        strategy="htex_auto_scale",
        strategy_period=1,  # its default of 5 s would hold idle blocks for longer
        max_idletime=IDLE,
        usage_tracking=0,
        initialize_logging=False,
    )
    with parsl.load(config):
        yield parsl.python_app(sleep_for)


def main(runtime: str, where: str) -> None:
    with {"sortie": with_sortie, "parsl": with_parsl}[runtime](where) as submit:
        began, futures = time.monotonic(), []
        for number, burst in enumerate(bursts()):
            time.sleep(max(began + number * BURST_PERIOD - time.monotonic(), 0))
            futures.append([submit(seconds) for seconds in burst])
        if [[future.result() for future in burst] for burst in futures] != bursts():
            sys.exit("the results are wrong")
        print(time.monotonic() - began)


if __name__ == "__main__":
    main(*sys.argv[1:])
