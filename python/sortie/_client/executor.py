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
    AsyncIterable,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    TypeVar,
    overload,
)

from .cluster import checked_count, checked_text, cluster_header
from .future import Future
from .job.job import Job
from .options import OptionSets

if TYPE_CHECKING:
    from subprocess import CompletedProcess
    from typing import NoReturn, Sequence

    from .._node.actors.handle import Actor
    from .._node.streams.reader import Stream
    from .actors.actors import Actors
    from .resume.calls import ResumedCalls
    from .streams import Streams

T = TypeVar("T")
Self = TypeVar("Self", bound="Executor")


class _Lifetime:
    """An object that an executor and its views share. The job closes when it is freed."""

    # These are made with the first actor or stream, so that other scripts need not import them.
    actors: Actors | None = None
    streams: Streams | None = None


class Executor(concurrent.futures.Executor):
    """Runs Python calls and shell commands in parallel, on this machine or on a cluster.

    Use it as you would use ProcessPoolExecutor. Its tasks form one job, in the first of these:
    the task or allocation that the script runs in; the running cluster in `dir` (see `sortie up`);
    or a private cluster that it starts, and that ends with the executor.

    Args:
        max_workers: The most tasks that run at once. A private cluster gets that many cores.
        mp_context: Has no effect. It is accepted because ProcessPoolExecutor takes it.
        initializer: Called with `initargs` in each process that runs calls, before its first call.
        max_tasks_per_child: How many calls such a process runs before a new process replaces it.
        name: The job's name. `detach` and `sortie.collect` need one.
        resume: Saves the results under `name`. When the script runs again, a call that equals an
            earlier call gets that call's result, and does not run.
        dir: The cluster's directory. The default is $SORTIE_DIR, or else ~/.sortie. Write
            "HOST:DIR" to reach a running cluster on another machine through ssh.
        python: The interpreter that runs the calls, as a path or as a name on the tasks' PATH. The
            default is the script's own. Through ssh it is that host's Python of the same version.
        site: A site file, which says how a private cluster gets nodes, for example from Slurm. The
            default is $SORTIE_SITE.
        site_values: Values for the variables in the site file, as `--set` gives them.
        local_workers: How many workers a private cluster starts on this machine.
        local_cpus: How many cores each of those workers offers. It may be more than there are.
        local_gpus: How many GPUs each of those workers offers.
        interface: The network interface through which workers reach the server.
        resources: The counted resources of a private cluster, such as `{"vasp": 3}`. A call
            holds some with `options(uses={"vasp": 1})`.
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
        resume: bool = False,
        dir: str | os.PathLike[str] | None = None,
        python: str | os.PathLike[str] | None = None,
        site: str | os.PathLike[str] | None = None,
        site_values: Mapping[str, object] | None = None,
        local_workers: int | None = None,
        local_cpus: int | None = None,
        local_gpus: int | None = None,
        interface: str | None = None,
        resources: Mapping[str, int] | None = None,
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        max_workers = checked_count("max_workers", max_workers, least=1)
        max_calls = checked_count("max_tasks_per_child", max_tasks_per_child, least=1)
        _refuse_while_spawning()
        cluster = cluster_header(
            dir, site, local_workers, local_cpus, local_gpus, interface, resources
        )
        cluster["set"] = {key: str(value) for key, value in (site_values or {}).items()} or None
        cluster["at_least_cpus"] = max_workers
        self._name = checked_text("name", name)
        if resume and not self._name:
            raise ValueError(
                "resume=True needs a name under which to save the results; "
                'use sortie.Executor(name="...", resume=True)'
            )
        self._is_serial = max_workers == 1
        # `collect` should find one task for each item of a map, and max_calls should count items.
        self._default_chunksize = 1 if name or max_calls else None
        self._job = Job(cluster)
        with self._job.aborting_on_error():
            self._option_sets = OptionSets(self._job)
            # These import cloudpickle, which takes about as long as the cluster takes to start.
            from .calls.calls import Calls
            from .calls.program import create_job

            self._resumed = self._resumed_calls(os.fspath(python or "")) if resume else None
            self._calls = self._resumed or Calls(self._job)
            #: The job's id, which commands such as `sortie status` take.
            self.job_id: int = create_job(
                self._calls,
                initializer,
                tuple(initargs) if initializer else (),
                python,
                name=self._name,
                max_running=max_workers,
                max_calls=max_calls,
                fingerprint=self._resumed.fingerprint if self._resumed else "",
            )
            if self._resumed:
                self._resumed.start(self.job_id)
        self._options = self._option_sets.default
        self._lifetime = _Lifetime()
        weakref.finalize(self._lifetime, self._job.close).atexit = False

    def _resumed_calls(self, python: str) -> ResumedCalls:
        from .resume.calls import ResumedCalls

        return ResumedCalls(self._job, self._name, python, self._option_sets)

    @overload
    def submit(
        self, fn: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any
    ) -> Future[T]: ...
    @overload
    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]: ...
    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Runs fn(*args, **kwargs) as a task, and returns its future.

        You may pass the future of another task anywhere in the arguments. The call then waits for
        that task, and gets its value in place of the future.

        With `options(ranks=N)`, every MPI rank makes the call, and the result is a list with one
        value for each rank.
        """
        return self._calls.submit(
            self._option_sets.with_current_environment(self._options), fn, args, kwargs
        )

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int | None = None,
        buffersize: int | None = None,
        progress: bool = False,
    ) -> Iterator[T]:
        """Works like the built-in map, but in parallel. The results come in the items' order.

        Args:
            timeout: Waiting for a result raises TimeoutError this many seconds after this call.
            chunksize: How many items each task gets. By default, fast items are grouped, and slow
                items run one to a task. With `resume=True`, each item is a task of its own.
            buffersize: The most tasks to submit ahead of the results that you have read. With it,
                the input may be endless.
            progress: Shows a progress bar of the finished items. It needs tqdm.
        """
        from .maps.start import start_map

        chunksize = checked_count("chunksize", chunksize, least=1)
        buffersize = checked_count("buffersize", buffersize, least=1)
        self._job.intake.check_open()
        return start_map(
            self._calls,
            self._option_sets.with_current_environment(self._options),
            fn,
            iterables,
            deadline=None if timeout is None else time.monotonic() + timeout,
            chunksize=1 if self._resumed else chunksize or self._default_chunksize,
            buffersize=buffersize,
            progress=progress,
            is_serial=self._is_serial,
        )

    def put(self, value: T) -> Future[T]:
        """Sends a value to the cluster once, and returns a finished future that stands for it.

        Pass the future anywhere in the arguments of any number of calls. Each call gets its own
        copy of the value as it is now. The cluster deletes the value once you have dropped the
        future and its calls have ended.
        """
        return self._calls.put(value)

    def stream(
        self, fn: Callable[..., Iterable[T] | AsyncIterable[T]], /, *args: Any, **kwargs: Any
    ) -> Stream[T]:
        """Runs the generator fn(*args, **kwargs) as a task, and gives its values as it yields them.

        Read the stream with `for` or `async for` before the executor shuts down, or pass it to one
        call. The generator waits while its reader is 128 values or 64 MB behind.
        """
        from .streams import Streams

        options = self._option_sets.for_kind(self._options, "stream")
        with self._calls.lock:
            streams = self._lifetime.streams = self._lifetime.streams or Streams(self._calls)
        return streams.start(options, fn, args, kwargs, owner=self._lifetime)

    def shell(
        self, command: str | Sequence[str | os.PathLike[str]]
    ) -> Future[CompletedProcess[str]]:
        """Runs a command as a task. The command is shell text, or a list of arguments.

        The result is a `subprocess.CompletedProcess`. As with `subprocess.run`, a command that
        fails does not raise an exception, so look at its `returncode`. Shell text stops at the
        first command in it that fails.
        """
        options = self._option_sets.with_current_environment(self._options)
        return self._calls.submit_command(options, command)

    def actor(self, cls: type, /, *args: Any, **kwargs: Any) -> Actor:
        """Makes cls(*args, **kwargs) in a process of its own, and returns a handle to that object.

        Calling a method of the handle returns a future. The methods run one at a time, in the order
        in which each caller has called them. You may pass the handle to calls and to other actors.

        The actor holds its cores and GPUs until `sortie.stop`, or until the executor has shut down.
        If the class has `save_state` and `restore_state`, the actor outlives its block's walltime.
        """
        from .actors.actors import Actors

        with self._calls.lock:
            actors = self._lifetime.actors or Actors(self._calls, self._option_sets)
            self._lifetime.actors = actors
        return actors.start(self._options, cls, args, kwargs, self._lifetime)

    def options(self: Self, **flags: Any) -> Self:
        """Returns a view of this executor, whose tasks have these options.

        The keywords are the task flags of `sortie run`, with underscores for hyphens. For example:
        `options(ranks=8, time=600, env={"OMP_PROC_BIND": "close"})`. A value of None removes an
        option. All views share one job, so shutting down one view shuts down all of them.
        """
        view = object.__new__(type(self))
        vars(view).update(vars(self))
        view._options = self._option_sets.extend(self._options, flags)
        return view

    def workers(self) -> list[dict[str, Any]]:
        """Lists the cluster's workers, with the fields of `sortie workers --json`."""
        return list(self._job.connection.request("workers").result().get("workers", ()))

    def dashboard(self) -> str:
        """Returns the address of the cluster's dashboard. The address includes a secret token."""
        return str(self._job.connection.request("dashboard").result()["url"])

    def detach(self) -> None:
        """Shuts down this executor, and lets the cluster finish the submitted tasks by itself.

        The executor must have a name, and its cluster must have been started with `sortie up`.
        Later, any program can get the tasks' futures from `sortie.collect(name)`. With
        `resume=True`, run the script again instead.
        """
        if not self._name:
            raise ValueError("only a named executor can detach; use sortie.Executor(name=...)")
        if self._lifetime.actors and self._lifetime.actors.has_live():
            raise RuntimeError(
                "the executor cannot detach, because its actors end with the script; "
                "stop them first with sortie.stop"
            )
        advice = f"sortie.collect({self._name!r}) has its result"
        if self._resumed:
            advice = "run the script again to get its result"
            if self._resumed.has_held_calls():
                raise RuntimeError(
                    "the executor cannot detach, because some calls take values from calls that an "
                    "earlier run has started; wait for those calls first"
                )
        self._job.detach(advice)
        self._job.wait()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Accepts no more tasks, and by default waits for the submitted tasks to finish.

        With `cancel_futures`, the tasks that have not started are canceled.
        """
        if isinstance(sys.exc_info()[1], SystemExit):  # called in a `finally` block, during an exit
            self._job.abort_if_interrupted(sys.exc_info()[1])
        self._job.close(cancel_futures)
        with self._calls.lock:
            self._calls.functions.clear()
        if wait:
            self._job.wait()
            self._raise_unseen(sys.exc_info()[1])

    def _raise_unseen(self, raised: BaseException | None) -> None:
        if self._lifetime.actors:
            self._lifetime.actors.raise_unseen(raised)

    def kill(self, wait: bool = True) -> None:
        """Shuts down at once. Every task is ended, even if running, and its future is canceled."""
        self._job.abort()
        self.shutdown(wait)

    def terminate_workers(self) -> None:
        """Does what `kill(wait=False)` does, under the name that ProcessPoolExecutor uses."""
        self.kill(wait=False)

    kill_workers = terminate_workers

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._job.abort()
        self.shutdown(wait=False)
        self._job.wait(error)
        self._raise_unseen(error)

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
        self._raise_unseen(error)

    def __repr__(self) -> str:
        return f"<{self._title()}{'' if self._job.intake.is_open() else ', shut down'}>"

    def _repr_html_(self) -> str:
        from .html import describe

        return describe(self._job, self._title())

    def _title(self) -> str:
        name = f" ({self._name})" if self._name else ""
        return f"sortie.Executor of job {self.job_id}{name}"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "an executor cannot be sent to a task; "
            "call sortie.Executor() inside the task, which uses the same cluster"
        )


def _refuse_while_spawning() -> None:
    """Keeps a process that imports the script from submitting all of the script's work again."""
    process = sys.modules.get("multiprocessing.process")
    if process and getattr(process.current_process(), "_inheriting", False):
        raise RuntimeError(
            "the script makes an executor while multiprocessing imports it for a new process; "
            'put that part under `if __name__ == "__main__":`'
        )
