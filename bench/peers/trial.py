"""A program that starts one peer, and prints a figure for each of some workloads.

usage: python -m bench.peers.trial DRIVER SLOTS TASK_SCALE MEASURE=SIZE...
"""

import importlib
import sys

from . import drivers, measures


def main(module: str, slots: str, task_scale: str, *orders: str) -> None:
    driver = importlib.import_module(f"{drivers.__name__}.{module}").start(int(slots))
    driver.await_slots(int(slots))
    meter = measures.Meter(driver, float(task_scale))
    for order in orders:
        measure, size = order.split("=")
        print(f"\nfigure {getattr(meter, measure)(int(size))}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
