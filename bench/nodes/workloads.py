"""The work that moves arrays between nodes. Every result is checked."""

from __future__ import annotations

import socket
from typing import Any, Callable, Sequence

import numpy

from ..testbed import check
from . import ARGUMENT_SIZE, CHAINS, CPUS, LINKS, PART_SIZE
from .drivers import Driver


def filled(length: int, number: int) -> Any:
    return numpy.full(length, float(number))


def plus_one(array: Any) -> Any:
    return array + 1


def total(*arrays: Any) -> tuple[str, float]:
    return socket.gethostname(), float(sum(array.sum() for array in arrays))


class Workloads:
    """Each workload takes a seed, so that no cache has its values, and returns the work to time."""

    def __init__(self, driver: Driver, hosts: Sequence[str], array_bytes: int) -> None:
        self._driver = driver
        self._hosts = hosts
        self._length = array_bytes // 8

    def await_nodes(self) -> None:
        hosts = [*self._hosts] * CPUS
        futures = [self._driver.submit(total, on=host) for host in hosts]
        self._check(futures, [(host, 0) for host in hosts])

    def chains(self, seed: int) -> Callable[[], None]:
        """The runtime chooses the nodes."""
        submit, starts = self._driver.submit, range(seed * CHAINS, (seed + 1) * CHAINS)

        def chain(start: int) -> Any:
            array = submit(filled, self._length, start)
            for _ in range(LINKS - 1):
                array = submit(plus_one, array)
            return submit(total, array)

        def work() -> None:
            sums = [value for _, value in self._driver.results([chain(start) for start in starts])]
            expected = [self._length * (start + LINKS - 1) for start in starts]
            check(sums == expected, f"the chains gave {sums}, and not {expected}")

        return work

    def all_to_all(self, seed: int) -> Callable[[], None]:
        """Each node makes a part for each node, and then adds up the parts that are for it."""
        submit, hosts, length = self._driver.submit, self._hosts, PART_SIZE * self._length
        numbers = seed * len(hosts) ** 2 + numpy.arange(len(hosts) ** 2).reshape(len(hosts), -1)

        def work() -> None:
            parts = [
                [submit(filled, length, int(number), on=maker) for maker, number in zip(hosts, row)]
                for row in numbers
            ]
            futures = [submit(total, *row, on=reader) for reader, row in zip(hosts, parts)]
            self._check(futures, [(host, length * row.sum()) for host, row in zip(hosts, numbers)])

        return work

    def broadcast(self, seed: int) -> Callable[[], None]:
        """The numbers are random, so that compression would gain nothing."""
        draw = numpy.random.default_rng(seed)
        array = draw.integers(2**63, size=ARGUMENT_SIZE * self._length, dtype=numpy.uint64)
        _, expected = total(array)

        def work() -> None:
            argument = self._driver.share(array)
            futures = [self._driver.submit(total, argument, on=host) for host in self._hosts]
            self._check(futures, [(host, expected) for host in self._hosts])

        return work

    def _check(self, futures: list[Any], expected: list[tuple[str, float]]) -> None:
        results = self._driver.results(futures)
        check(results == expected, f"the nodes gave {results}, and not {expected}")
