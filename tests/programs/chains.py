"""Chains of large arrays that stop halfway, so that a test can break something meanwhile.

usage: chains.py RUNNING

RESTING chains run their first half, and the script keeps their futures. RUNNING more chains are
submitted whole, and stay inside their middle call until the file `gate` exists. The script then
prints "halfway" and reads a line, which may name a resource for the other calls of the resting
chains. At last it prints the sums. Each call that begins adds "CHAIN LINK HOST" to the file `runs`.
"""

import concurrent.futures
import json
import os
import socket
import sys
import time

import numpy

import sortie

RESTING, LINKS, MIDDLE = 6, 6, 3
LENGTH = 500_000
SIZE = 8 * LENGTH


def runs():
    with open("runs") as lines:
        return [(int(chain), int(link), host) for chain, link, host in map(str.split, lines)]


def first_array(chain):
    return numpy.random.default_rng(chain).integers(1000, size=LENGTH)


def weighted_sum(array):
    """Unlike a plain sum, this changes if parts of the array change places."""
    return int(array @ numpy.arange(LENGTH))


def call(chain, link, array):
    with open("runs", "a") as lines:
        lines.write(f"{chain} {link} {socket.gethostname()}\n")
    if link == 0:
        while len(runs()) < RESTING:  # so that each chain begins on a core of its own
            time.sleep(0.02)
        return first_array(chain)
    while chain >= RESTING and link == MIDDLE and not os.path.exists("gate"):
        time.sleep(0.02)
    return array + link


def extend(pool, chain, future, links):
    for link in links:
        future = pool.submit(call, chain, link, future)
    return future


def finish(pool, chain, future, first_link):
    return pool.submit(weighted_sum, extend(pool, chain, future, range(first_link, LINKS)))


def main(running):
    with sortie.Executor(dir="cluster") as pool:
        halves = [extend(pool, chain, None, range(MIDDLE)) for chain in range(RESTING)]
        concurrent.futures.wait(halves)
        later = [finish(pool, RESTING + number, None, 0) for number in range(running)]
        print("halfway", flush=True)
        resource = input()
        chosen = pool.options(uses=f"{resource}=1") if resource else pool
        sums = [finish(chosen, chain, halves.pop(0), MIDDLE) for chain in range(RESTING)]
        print(json.dumps([future.result() for future in sums + later]))


if __name__ == "__main__":
    main(int(sys.argv[1]))
