"""A program that queues calls on a standing cluster, and leaves them there.

usage: python -m bench.submitter COUNT BYTES DIR
"""

from __future__ import annotations

import os
import sys

import sortie


def main(count: int, size: int, directory: str) -> None:
    pool = sortie.Executor(name="queued", dir=directory)
    for _ in range(count):
        pool.submit(len, os.urandom(size))  # random, so that sortie cannot deduplicate them
    pool.detach()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
