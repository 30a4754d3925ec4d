"""The executor that users hold."""

from __future__ import annotations

import collections
import concurrent.futures
import functools
import itertools
import os
import threading
import time
import warnings
import weakref
from concurrent.futures import Future
from typing import Any, Callable, Iterable, Iterator, TypeVar

from .._adapters.arguments import check_cluster_arguments
from .._client.cluster import checked_count
from .._client.maps.fixed import time_left
from ._pool import Pool
from ._program import Program, uses_communicator
from ._worker import apply_to_chunk, apply_to_item

T = TypeVar("T")

_OWN_OPTIONS = frozenset(
    {"ranks", "initkwargs", "globals", "main", "path", "wdir", "env", "python_exe", "python_args"}
    | {"mpi_info", "use_pkl5", "backoff", "service"}  # these concern only mpi4py's own transport
)


class MPIPoolExecutor(concurrent.futures.Executor):
    """Runs calls in workers that have imported the script, as mpi4py's executor does.

    The workers start when the executor is first used.

    Args:
        max_workers: How many workers to start. The default is $MPI4PY_FUTURES_MAX_WORKERS, or else
            the number of the cluster's cores.
        initializer: Called with `initargs` and `initkwargs` in each worker before its first call.
        **options: mpi4py's own options, such as `globals`, `path`, `wdir` and `env`, and the
            arguments of `sortie.Executor`, such as `dir` and `site`. `ranks=True` makes the workers
            the ranks of one MPI task, and `ranks=False` makes them independent. By default they
            are ranks if the program uses MPI.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        **options: Any,
    ) -> None:
        self._size = _size(max_workers)
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._cluster = {name: value for name, value in options.items() if name not in _OWN_OPTIONS}
        check_cluster_arguments("MPIPoolExecutor", self._cluster)
        self._cluster["python"] = options.get("python") or options.get("python_exe")
        if options.get("python_args"):
            warnings.warn(
                "python_args has no effect; run the script with a variable such as PYTHONOPTIMIZE",
                stacklevel=2,
            )
        self._ranks: bool | None = options.get("ranks")
        if not isinstance(self._ranks, (bool, type(None))):
            raise TypeError("ranks must be True or False; max_workers says how many there are")
        self._initializer = initializer
        self._program = Program(initializer, tuple(initargs), options)
        self._lock = threading.Lock()
        self._pool: Pool | None = None
        self._shut_down = False

    @property
    def num_workers(self) -> int:
        """How many calls can run at once, or 0 after a shutdown. Reading it starts the workers.

        If the pool is broken this raises an exception, because a loop over 0 workers would seem to
        succeed.
        """
        if self._shut_down:
            return 0
        pool = self._started("bootup")
        pool.wait_until_ready()
        return pool.width

    _max_workers = num_workers  # Dask and other libraries read this attribute of any executor

    def bootup(self, wait: bool = True) -> MPIPoolExecutor:
        """Starts the workers now. With `wait`, it raises an exception if they cannot start."""
        pool = self._started("bootup")
        if wait:
            pool.wait_until_ready()
        return self

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Runs fn(*args, **kwargs) in a worker."""
        pool = self._started("submit", fn)
        return pool.submit(lambda: self._program.pickler.pieces(fn, args, kwargs))

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        unordered: bool = False,
    ) -> Iterator[T]:
        """Like the built-in map, in parallel. `starmap` explains the keywords."""
        return self.starmap(fn, zip(*iterables), timeout, chunksize, buffersize, unordered)

    def starmap(
        self,
        fn: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        unordered: bool = False,
    ) -> Iterator[T]:
        """Like `itertools.starmap`, in parallel.

        Args:
            timeout: Waiting for a result raises TimeoutError this many seconds after this call.
            chunksize: How many items each call gets.
            buffersize: The most calls to submit ahead of the results that you have read. With it,
                the input may be endless.
            unordered: Yields results as their calls end.
        """
        if chunksize < 1:
            raise ValueError("chunksize must be 1 or more")
        buffersize = checked_count("buffersize", buffersize, least=1)
        if buffersize and unordered:
            raise ValueError("buffersize must be None if unordered")
        deadline = None if timeout is None else time.monotonic() + timeout
        self._started("submit", fn)
        items = map(tuple, iterable)
        chunks = iter(lambda: list(itertools.islice(items, chunksize)), [])
        later: Iterator[Future[list[T]]]
        # An item's members become arguments of the call, so a large member is sent only once.
        if chunksize == 1:
            later = itertools.starmap(functools.partial(self.submit, apply_to_item, fn), items)
        else:
            later = map(functools.partial(self.submit, apply_to_chunk, fn), chunks)
        submitted = collections.deque(itertools.islice(later, buffersize))
        if unordered:
            return _as_completed(set(submitted), deadline)
        return _in_order(submitted, later if buffersize else iter(()), deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Accepts no more calls, and by default waits for the submitted calls to finish.

        With `cancel_futures`, the calls that have not started are canceled.
        """
        with self._lock:
            self._shut_down = True
        if self._pool:
            self._pool.close(cancel_futures)
            if wait:
                self._pool.join()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._pool and isinstance(error, KeyboardInterrupt):
            self._pool.interrupt()
        self.shutdown()

    def _started(self, action: str, function: object = None) -> Pool:
        with self._lock:
            if self._shut_down:
                raise RuntimeError(f"cannot {action} after shutdown")
            if self._pool is None:
                as_ranks = self._ranks
                if as_ranks is None:
                    as_ranks = uses_communicator(function, self._initializer)
                self._pool = Pool(
                    self._program.setup(),
                    self._size,
                    self._cluster,
                    as_ranks,
                    eager=action == "bootup",
                )
                weakref.finalize(self, self._pool.close).atexit = False
            return self._pool


def _size(max_workers: int | None) -> int | None:
    if max_workers is not None:
        return checked_count("max_workers", int(max_workers), least=1)
    text = os.environ.get("MPI4PY_FUTURES_MAX_WORKERS")
    if text and not (text.strip().isdecimal() and int(text) > 0):
        raise ValueError(f"MPI4PY_FUTURES_MAX_WORKERS must be a number above 0, not {text!r}")
    return int(text) if text else None


def _in_order(
    submitted: collections.deque[Future[list[T]]],
    later: Iterator[Future[list[T]]],
    deadline: float | None,
) -> Iterator[T]:
    try:
        while submitted:
            submitted[0].result(time_left(deadline))
            yield from submitted.popleft().result()
            submitted.extend(itertools.islice(later, 1))
    finally:
        while submitted:
            submitted.pop().cancel()


def _as_completed(submitted: set[Future[list[T]]], deadline: float | None) -> Iterator[T]:
    try:
        for future in concurrent.futures.as_completed(submitted, time_left(deadline)):
            submitted.remove(future)
            yield from future.result()
    finally:
        while submitted:
            submitted.pop().cancel()
