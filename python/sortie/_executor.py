"""The executor that users hold."""

from __future__ import annotations

import concurrent.futures
import os
import sys
import time
import weakref
from typing import (
    TYPE_CHECKING,
    Any,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    TypeVar,
    overload,
)

from ._bridge import Header, dir_value
from ._future import Future
from ._job import Job
from ._options import OptionSets
from ._surroundings import Surroundings

if TYPE_CHECKING:
    from subprocess import CompletedProcess
    from typing import NoReturn, Sequence

T = TypeVar("T")
Self = TypeVar("Self", bound="Executor")

# A notebook that only shows an executor must not wait through its server's restart.
_DISPLAY_SECONDS = 3


class _Lifetime:
    """Shared by an executor and its views. The job closes when none of them is left."""


class Executor(concurrent.futures.Executor):
    """Runs calls and commands as the tasks of one job.

    It uses the cluster of the task or allocation that it is in, or else the standing cluster of
    `dir`, or else starts one of its own on this machine.

    Args:
        max_workers: The most tasks that run at once. A cluster of its own gets that many cores.
        mp_context: Has no effect. It is here so that a ProcessPoolExecutor's arguments fit.
        initializer: Called with `initargs` in each runner process before its first call.
        max_tasks_per_child: How many calls a runner process makes before a new one replaces it.
        name: The job's name, which `detach` and `sortie.collect` need.
        dir: The cluster's directory. The default is $SORTIE_DIR, or else ~/.sortie. "HOST:DIR"
            reaches a standing cluster through ssh.
        python: The interpreter of the calls, as a path or a name on the tasks' PATH. The default
            is this one, or behind ssh the one over there of the same minor version.
        site: A site file, whose pools give a cluster of its own its nodes. The default is
            $SORTIE_SITE.
        site_values: Fill in that file's template, as `--set` does.
        local_workers: How many workers a cluster of its own starts on this machine.
        local_cpus: The cores of each of those workers, which may exceed the hardware.
        local_gpus: Their GPUs.
        interface: The network interface through which workers reach the server.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
        name: str | None = None,
        dir: str | os.PathLike[str] | None = None,
        python: str | os.PathLike[str] | None = None,
        site: str | os.PathLike[str] | None = None,
        site_values: Mapping[str, object] | None = None,
        local_workers: int | None = None,
        local_cpus: int | None = None,
        local_gpus: int | None = None,
        interface: str | None = None,
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        max_workers = _count("max_workers", max_workers, least=1)
        self._max_calls = _count("max_tasks_per_child", max_tasks_per_child, least=1)
        self._is_serial = max_workers == 1
        _refuse_while_spawning()
        cluster = cluster_header(dir, site, local_workers, local_cpus, local_gpus, interface)
        cluster["set"] = {key: str(value) for key, value in (site_values or {}).items()} or None
        cluster["at_least_cpus"] = max_workers
        self._name = _text("name", name)
        self._job = Job(cluster)
        try:
            surroundings = Surroundings(self._job)
            # Imported while the cluster starts: cloudpickle takes about as long.
            from ._calls import Calls
            from ._program import runner_program

            self._calls = Calls(self._job)
            parts = [runner_program(), self._calls.setup(initializer, initargs)]
            header = {
                "type": "create",
                "name": self._name,
                "max_running": max_workers,
                "max_calls": self._max_calls,
                "executable": sys.executable,
                "python": os.fspath(python or ""),
                "python_name": "python{}.{}".format(*sys.version_info),
                "sizes": [len(part) for part in parts],
            }
            created = self._job.request(header, parts).result()
            self._job.folder = created.get("folder", "")
            self._job.durable = created.get("durable", False)
            #: The job's id, for `sortie status` and the like.
            self.job_id: int = created["job"]
        except BaseException:
            self._job.abort()
            self._job.wait()
            raise
        self._option_sets = OptionSets(self._job, surroundings)
        self._options = self._option_sets.default
        self._lifetime = _Lifetime()
        weakref.finalize(self._lifetime, self._job.close).atexit = False

    @overload
    def submit(
        self, fn: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any
    ) -> Future[T]: ...
    @overload
    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]: ...
    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Runs fn(*args, **kwargs) as a task.

        A future anywhere in the arguments is waited for and replaced by its value. With ranks,
        each rank makes the call, and the result is the list of their values.
        """
        return self._calls.call(self._option_sets.now(self._options), fn, args, kwargs)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int | None = None,
        buffersize: int | None = None,
        progress: bool = False,
    ) -> Iterator[T]:
        """Like the built-in map, in parallel. Results come in order.

        Args:
            timeout: Seconds from this call after which waiting for a result raises TimeoutError.
            chunksize: Items in each task. By default, it follows how long the items take.
            buffersize: The most tasks submitted ahead of the reader. The input may then be endless.
            progress: Shows a bar of the items that have ended. It needs tqdm.
        """
        from ._adaptive import AdaptiveMap
        from ._items import Items
        from ._map import fixed_map
        from ._progress import Progress

        deadline = None if timeout is None else time.monotonic() + timeout
        chunksize = _count("chunksize", chunksize, least=1)
        buffersize = _count("buffersize", buffersize, least=1)
        self._job.check_open()
        bar = Progress(fn, iterables) if progress else None
        calls, options = self._calls, self._option_sets.now(self._options)
        # The program that collects a named job should find one task for each item.
        is_fixed = chunksize or buffersize or self._name or self._max_calls or not options.shareable
        try:
            with calls.lock:
                function = calls.functions.pickled(fn)
                calls.functions.add_state(function)
        except Exception:  # each call meets the fault again, and reports it as a result
            return fixed_map(calls, options, fn, iterables, deadline, 1, 1, bar)
        if is_fixed:
            return fixed_map(
                calls, options, function, iterables, deadline, chunksize or 1, buffersize, bar
            )
        items = Items(calls, options, function)
        items.take(fn, iterables)
        return AdaptiveMap(calls, options, items, bar, self._is_serial).start(deadline)

    def shell(
        self, command: str | Sequence[str | os.PathLike[str]]
    ) -> Future[CompletedProcess[str]]:
        """Runs shell text, or a list of arguments, as a task.

        Shell text stops at its first failing command.
        As with `subprocess.run`, an exit code other than 0 is part of the result.
        """
        return self._calls.command(self._option_sets.now(self._options), command)

    def options(self: Self, **flags: Any) -> Self:
        """Returns a view of this executor whose tasks have these task flags, with underscores.

        For example: `options(ranks=8, time=600, env={"OMP_PROC_BIND": "close"})`.
        Views share one job, so shutting one down shuts down all. None removes a flag.
        """
        view = object.__new__(type(self))
        vars(view).update(vars(self))
        view._options = self._option_sets.extend(self._options, flags)
        return view

    def workers(self) -> list[dict[str, Any]]:
        """Lists the cluster's workers, with the fields of `sortie workers --json`."""
        return list(self._job.request({"type": "workers"}).result().get("workers", ()))

    def dashboard(self) -> str:
        """Returns the address of the cluster's dashboard on this machine, with its secret token."""
        return str(self._job.request({"type": "dashboard"}).result()["url"])

    def detach(self) -> None:
        """Leaves the submitted tasks to the standing cluster, and shuts this executor down.

        `sortie.collect(name)` gives their futures later, in any program.
        """
        if not self._name:
            raise ValueError("only a named executor can detach; use sortie.Executor(name=...)")
        self._job.detach(self._name)
        self._job.wait()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more tasks. Those submitted finish, unless cancel_futures drops them first."""
        if isinstance(sys.exc_info()[1], SystemExit):  # as in a `finally` block
            self._job.abort_if_interrupted(sys.exc_info()[1])
        self._job.close(cancel_futures)
        with self._calls.lock:
            self._calls.functions.clear()
        if wait:
            self._job.wait()

    def kill(self, wait: bool = True) -> None:
        """Shuts down at once: ends every task, running or not, and cancels its future."""
        self._job.abort()
        self.shutdown(wait)

    def terminate_workers(self) -> None:
        """Does what `kill` does, under ProcessPoolExecutor's name, and does not wait."""
        self.kill(wait=False)

    kill_workers = terminate_workers

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._job.abort()
        self.shutdown(wait=False)
        self._job.wait(error)

    async def __aenter__(self: Self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        import asyncio

        # asyncio.run turns Ctrl-C into the cancellation of its task.
        if isinstance(error, (KeyboardInterrupt, asyncio.CancelledError)):
            self._job.abort()
        self.shutdown(wait=False)
        try:
            if isinstance(error, Exception):
                await asyncio.get_running_loop().run_in_executor(
                    None, self._job.explain_wait, error
                )
            await asyncio.wrap_future(self._job.ended)
        except asyncio.CancelledError:
            self._job.abort()
            raise

    def __repr__(self) -> str:
        return f"<{self._title()}{'' if self._job.is_open() else ', shut down'}>"

    def _repr_html_(self) -> str:
        from ._html import dashboard_link, summary, workers_table

        if self._job.ended.done():
            return summary(self._title(), "shut down")
        try:
            page = self._job.request({"type": "dashboard"})
            reply = self._job.request({"type": "workers"}).result(_DISPLAY_SECONDS)
        except concurrent.futures.TimeoutError:
            return summary(self._title(), "its cluster is busy or away; workers() waits for it")
        except RuntimeError as error:
            return summary(self._title(), str(error))
        table = workers_table(self._title(), reply.get("workers", ()))
        try:
            way = page.result(_DISPLAY_SECONDS)
        except (concurrent.futures.TimeoutError, RuntimeError):
            return table  # dashboard() says why
        return table + dashboard_link(way["url"], way.get("ssh", ""))

    def _title(self) -> str:
        name = f" ({self._name})" if self._name else ""
        return f"sortie.Executor of job {self.job_id}{name}"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "an executor cannot be sent to a task; "
            "call sortie.Executor() inside the task, which uses the same cluster"
        )


def cluster_header(
    dir: str | os.PathLike[str] | None = None,
    site: str | os.PathLike[str] | None = None,
    local_workers: int | None = None,
    local_cpus: int | None = None,
    local_gpus: int | None = None,
    interface: str | None = None,
    **_others: object,
) -> Header:
    """Tells the bridge those arguments of an executor that pick its cluster."""
    return {
        "dir": dir_value(dir),
        "site": os.path.abspath(os.path.expanduser(site)) if site else "",
        "local_workers": _count("local_workers", local_workers, least=0),
        "local_cpus": _count("local_cpus", local_cpus, least=1),
        "local_gpus": _count("local_gpus", local_gpus, least=0),
        "interface": _text("interface", interface),
    }


def _refuse_while_spawning() -> None:
    """A process that a call spawns imports the script, and would start its whole campaign again."""
    process = sys.modules.get("multiprocessing.process")
    if process and getattr(process.current_process(), "_inheriting", False):
        raise RuntimeError(
            "the script makes an executor while multiprocessing imports it for a new process; "
            'put that part under `if __name__ == "__main__":`'
        )


def _count(name: str, value: Any, least: int) -> int | None:
    if value is None:
        return None
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer or None")
    if value < least:
        raise ValueError(f"{name} must be " + ("greater than 0" if least else "0 or more"))
    return int(value)


def _text(name: str, value: object) -> str:
    if value is not None and not isinstance(value, str):
        raise TypeError(f"{name} must be a string or None")
    return value or ""
