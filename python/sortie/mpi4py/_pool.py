"""Runs the calls of one MPIPoolExecutor, with one job and one thread."""

from __future__ import annotations

import atexit
import collections
import concurrent.futures
import contextlib
import copy
import functools
import os
import sys
import threading
from concurrent.futures import BrokenExecutor
from typing import Any, Callable, Mapping

from .. import Executor, Future, TaskError
from . import _worker
from ._backlog import Backlog
from ._call import Call, relay
from ._ranks import Ranks

# Only this many calls for each worker are submitted ahead. The others wait here, where canceling a
# call needs no request.
_AHEAD = 256

_MOVE_NOTICE = (
    "sortie: a call asked for MPI. Once the running calls have ended, it starts again in new "
    "workers that are MPI ranks, and earlier calls' changes to globals are lost. Name "
    "get_comm_workers or import mpi4py's MPI in the script to have ranks from the start.\n"
)

_live: set[Pool] = set()


class Pool:
    def __init__(
        self,
        setup: _worker.Setup,
        size: int | None,
        cluster: Mapping[str, Any],
        as_ranks: bool,
        eager: bool,
    ) -> None:
        """Starts the cluster.

        With `eager` all workers start, and not only those that get a call.
        """
        self._size = size or 0
        #: How many calls can run at once. It is known once the pool is ready.
        self.width = 0
        self._failure: BrokenExecutor | None = None
        self._executor = Executor(size, initializer=_worker.prepare, initargs=[setup], **cluster)
        self._backlog = Backlog()
        # Reentrant, because the garbage collector may close the pool on a thread that holds it.
        self._lock = threading.RLock()
        self._interrupted = False
        self._canceled = False
        # An empty task that makes a site ask for its first block, so that its cores can be counted.
        self._probe: Future[int] | None = None
        self._starts: list[Call] = []
        self._sized = threading.Event()
        self._thread = threading.Thread(
            target=self._run, args=(as_ranks, eager), name="sortie-pool", daemon=True
        )
        _live.add(self)
        self._thread.start()

    def submit(self, pickled: Callable[[], _worker.Pieces]) -> Call:
        """If a call cannot be pickled, only its own future fails."""
        call = Call()
        try:
            call.data = pickled()
        except Exception as error:
            call.set_exception(error)
        with self._lock:
            self._check_unbroken()
            if self._backlog.closed:
                raise RuntimeError("cannot submit after shutdown")
            if not call.done():
                self._backlog.waiting.append(call)
        self._backlog.wake()
        return call

    def wait_until_ready(self) -> None:
        if threading.current_thread() is not self._thread:  # a done callback would wait for itself
            self._sized.wait()
            concurrent.futures.wait(self._starts)
        self._check_unbroken()

    def _check_unbroken(self) -> None:
        if self._failure:
            raise copy.copy(self._failure) from self._failure.__cause__

    def close(self, cancel: bool = False) -> None:
        with self._lock:
            self._backlog.closed = True
        if cancel:
            self._canceled = True
            if self._probe:
                self._probe.cancel()
            # The last call is canceled first, so that no call starts in place of a canceled call.
            for calls in (self._backlog.waiting, self._backlog.taken):
                for call in reversed(calls.copy()):
                    call.cancel()
        self._backlog.wake()

    def join(self) -> None:
        """Waits until the job has ended. Ctrl-C ends the calls first."""
        if threading.current_thread() is self._thread or self not in _live:
            return
        try:
            self._thread.join()
        except KeyboardInterrupt:
            self.interrupt()
            raise

    def interrupt(self) -> None:
        self._interrupted = True
        self.close()
        self._executor.kill()

    def _run(self, as_ranks: bool, eager: bool) -> None:
        try:
            self._choose_size(as_ranks)
            self._starts = [Call() for _ in range(self.width if eager and not as_ranks else 1)]
            self._backlog.waiting.extendleft(self._starts)
            self._sized.set()
            if self._canceled:  # `close` came before the calls that start the workers
                self.close(cancel=True)
            if as_ranks or not self._run_as_tasks():
                self.width = self._size
                Ranks(self._executor, self._size, self._backlog).serve()
            self._executor.shutdown()
        except BaseException as error:
            self._break(error)
            self._executor.kill()
        finally:
            self._sized.set()
            _live.discard(self)

    def _choose_size(self, as_ranks: bool) -> None:
        workers = self._executor.workers()
        if not (self._size or workers):
            self._probe = self._executor.submit(int)
            if self._canceled:
                self._probe.cancel()
            with contextlib.suppress(concurrent.futures.CancelledError):
                self._probe.result()
            workers = self._executor.workers()
        cores = _count_cores(workers, as_ranks)
        self.width = self._size = self._size or cores
        # A cluster that has blocks, or has no worker yet, is expected to grow.
        if workers and not as_ranks and all(worker["block"] is None for worker in workers):
            self.width = min(self._size, cores)

    def _run_as_tasks(self) -> bool:
        """Runs each call as a task. Returns False, with the rest waiting, if one asks for MPI."""
        backlog = self._backlog
        ended: collections.deque[tuple[Call, Future[_worker.Reply]]] = collections.deque()
        again: set[Call] = set()

        def note(call: Call, task: Future[_worker.Reply]) -> None:
            ended.append((call, task))
            backlog.wake()

        while not backlog.drained():
            while backlog.waiting and not again and len(backlog.taken) < _AHEAD * self._size:
                call = backlog.take()
                with call.handover:
                    if call.cancelled():
                        del backlog.taken[call]
                        continue
                    call.task = task = self._executor.submit(_worker.run, *call.data)
                task.add_done_callback(functools.partial(note, call))
            if not ended and not backlog.drained():
                backlog.sleep()
            while ended:
                call, task = ended.popleft()
                if self._settle(call, task):
                    del backlog.taken[call]
                    continue
                again.add(call)
                if len(again) == 1:
                    relay("", _MOVE_NOTICE)
                    for other in reversed([each.task for each in backlog.taken]):
                        if other:
                            other.cancel()
            if again and len(again) == len(backlog.taken):
                backlog.waiting.extendleft(reversed(backlog.taken))
                backlog.taken.clear()
                return False
        return True

    def _settle(self, call: Call, task: Future[_worker.Reply]) -> bool:
        """Returns False if the call must run again among ranks."""
        if self._interrupted:
            raise KeyboardInterrupt
        with call.handover:
            if call.cancelled():
                return True
            if task.cancelled() or (not task.exception() and task.result().kind == _worker.ASKED):
                call.task = None
                return task.cancelled() and call.cancel_asked and call.cancel()
        error = task.exception()
        if isinstance(error, TaskError) and call not in self._starts:
            call.fail(error)
        else:
            call.settle(task.result()._replace(stdout=task.stdout, stderr=task.stderr))
        return True

    def _break(self, error: BaseException) -> None:
        """Fails all calls, and every later submit."""
        missing = _missing_package(error)
        if missing:
            failure = BrokenExecutor(
                f"an MPIPoolExecutor needs sortie on the nodes: {missing}; install sortie-hpc "
                "there, or name an interpreter that has it with python="
            )
        elif isinstance(error, BrokenExecutor):
            failure = error
        else:
            failure = BrokenExecutor(
                "Ctrl-C ended the pool" if self._interrupted else f"the pool has failed: {error}"
            )
            failure.__cause__ = error
        with self._lock:
            self._failure = failure
        for call in [*self._backlog.taken, *self._backlog.waiting]:
            if self._interrupted:
                call.task = None
                call.cancel()
            call.fail(failure)
        self._backlog.taken.clear()
        self._backlog.waiting.clear()


def _count_cores(workers: list[dict[str, Any]], as_ranks: bool) -> int:
    inside_task = "SORTIE_JOB" in os.environ
    cores: collections.Counter[object] = collections.Counter()
    for worker in workers:
        if worker["state"] in ("idle", "busy"):
            # An MPI task stays within one block.
            group = (worker["block"], worker["scheduler_id"]) if as_ranks else None
            cores[group] += worker["cpus"] - (worker["used_cpus"] if inside_task else 0)
    return max([1, *cores.values()])


def _missing_package(error: BaseException | None) -> ModuleNotFoundError | None:
    """Returns the cause of an error that says that a node cannot import sortie, if any."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name in ("sortie", "cloudpickle"):
            return error
        error = error.__cause__
    return None


# This is registered after the executor's own exit function, so it runs first, while jobs still
# accept tasks.
@atexit.register
def _finish_pools() -> None:
    ended_by = getattr(sys, "last_value", None)
    for pool in list(_live):
        if isinstance(ended_by, KeyboardInterrupt) and not hasattr(sys, "ps1"):
            pool.interrupt()
        pool.close()
        pool.join()


os.register_at_fork(after_in_child=_live.clear)
