"""A trial that times a peer from its import to its first result.

It is separate from `trial`, whose imports would do some of the peer's work before the clock starts.

usage: python -m bench.peers.first_result DRIVER SLOTS
"""

import os
import sys
import time

from . import drivers, tasks


def main(module: str, slots: str) -> None:
    began = float(os.environ.get("BENCH_LAUNCHED") or time.time())
    name = f"{drivers.__name__}.{module}"
    __import__(name)
    driver = sys.modules[name].start(int(slots))
    results = driver.calls(tasks.identity, [7])
    seconds = time.time() - began
    if results != [7]:
        sys.exit("a call gave a wrong result")
    print(f"\nfigure {1000 * seconds}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
