"""A Dask cluster whose workers are sortie tasks, in place of dask-jobqueue's."""

from __future__ import annotations

import asyncio
import concurrent.futures
import datetime
import logging
import os
import sys
import weakref
from typing import Any, Awaitable, Callable, Mapping

from dask.utils import parse_bytes
from distributed.comm.registry import backends
from distributed.core import Status
from distributed.deploy.cluster import Cluster
from distributed.deploy.spec import ProcessInterface, SpecCluster
from distributed.utils import format_dashboard_link

from .._adapters.keys import new_key
from .._client.errors import ClusterError
from .._client.executor import Executor
from .._client.future import Future, failure_of
from ._comm import Backend
from ._generators import send_by_name
from ._idle import IdleWatch, seconds_of
from ._keys import KEY_VARIABLE, security_of
from ._no_workers import watch_for_no_workers
from ._notebook import at_prompt, close_earlier_clusters, dashboard_links
from ._scheduler import EVERYWHERE, LOOPBACK, Scheduler, usual_dashboard_address

__all__ = ["SortieCluster"]

backends["sortie"] = Backend()  # in case sortie is on the path without being installed

_log = logging.getLogger("sortie")

# Runs a command line under the node's own Python if it has one, or else under the first argument.
_IN_PYTHON = ("/bin/sh", "-c", 'exec "${SORTIE_PYTHON:-$0}" "$@"')
# How long closing waits for the server to confirm that the workers have ended.
_CLOSE_SECONDS = 2
# A script ends by itself, but a notebook that is left open would keep its workers all night.
_IDLE_AT_PROMPT = "30m"

_CLUSTER_KEYWORDS = (
    *("dir", "site", "site_values", "interface"),
    *("local_workers", "local_cpus", "local_gpus"),
)
# What to use instead of the keywords of dask-jobqueue and others that have no meaning here.
_INSTEAD = {
    "queue": "the pool's partition or queue in a site file",
    "account": "the pool's account in a site file",
    "project": "the pool's account in a site file",
    "walltime": "the pool's walltime in a site file",
    "job_extra_directives": "the pool's directives in a site file",
    "job_script_prologue": "the pool's setup in a site file",
    "processes": "more workers of fewer cores, as each is one process",
    "job_cpu": "the pool's cpus in a site file",
    "job_mem": "the pool's mem in a site file",
    "job_name": "name",
    "job_directives_skip": "the pool's directives in a site file, which win over sortie's",
    "resource_spec": "the pool's cpus, mem and directives in a site file",
    "local_directory": "env={'DASK_TEMPORARY_DIRECTORY': ...}; workers spill to $TMPDIR otherwise",
    "log_directory": "stderr='DIR/{index}.log', or `sortie logs`",
    "death_timeout": "nothing, as a worker ends with its scheduler",
    "nanny": "nothing, as each worker has one",
    "worker_extra_args": "Dask's settings as variables, as in env={'DASK_DISTRIBUTED__...': ...}",
    "security": "nothing, as TLS is always on",
    "protocol": "nothing, as TLS is always on",
    "dashboard_address": "scheduler_options={'dashboard_address': ...}",
    "cpus": "cores",
    "mem": "memory",
    "ranks": "an executor's MPI tasks",
    "nodes": "the pool's nodes in a site file",
}


class SortieCluster(SpecCluster):
    """Runs Dask's scheduler in this process, and each of Dask's workers as a sortie task.

    Args:
        n_workers: How many workers to start with. `scale` and `adapt` change the number.
        cores: The cores of each worker, which gets one thread for each core.
        memory: The memory limit of each worker, as Dask writes it, such as "4GB".
        python: The interpreter on the nodes, which needs sortie-hpc[dask] too. The default is the
            script's own. If a pool or a container image names an interpreter, that is used.
        idle: After this long without work, the workers are released until there is work again.
            The default is 30 minutes in a notebook or at a prompt, and no limit in a script.
        name: The cluster's name. In a notebook, an open cluster of the same name is closed first.
        scheduler_options: Arguments for `distributed.Scheduler`, such as `dashboard_address`.
        options: The keywords with which `sortie.Executor` chooses its cluster, such as `site`,
            and task flags for the workers, such as `pool`, `gpus` and `time`.
    """

    scheduler: Any
    _watching: asyncio.Future[None] | None = None

    def __init__(
        self,
        n_workers: int = 0,
        *,
        cores: int = 1,
        memory: str | int | None = None,
        python: str | None = None,
        idle: str | float | datetime.timedelta | None = "auto",
        scheduler_options: Mapping[str, Any] | None = None,
        name: str | None = None,
        asynchronous: bool = False,
        loop: Any = None,
        silence_logs: int = logging.WARNING,
        **options: Any,
    ) -> None:
        for keyword in sorted(_INSTEAD.keys() & options.keys()):
            raise TypeError(f"SortieCluster takes no {keyword}; use {_INSTEAD[keyword]}")
        limit = parse_bytes(memory or 0)
        self._idle_watch = IdleWatch()
        self.idle = (_IDLE_AT_PROMPT if at_prompt() else None) if idle == "auto" else idle
        if at_prompt():
            close_earlier_clusters(
                name, [c for c in self._instances if isinstance(c, SortieCluster)]
            )
        send_by_name()
        key = new_key()
        where = {each: options.pop(each) for each in _CLUSTER_KEYWORDS if each in options}
        self._tasks: weakref.WeakSet[Future[Any]] = weakref.WeakSet()  # the workers' tasks
        #: An executor that runs other work on the same nodes.
        self.executor = Executor(**where)
        try:
            services = self.executor.options(name=name or "dask-worker", **options).options(
                service=True,
                cpus=cores,
                mem=f"{limit // 1024}K" if limit else None,
                env={KEY_VARIABLE: key},
            )
            hosts = self.executor._job.connection.request("hosts").result().get("hosts")
            command = [*_IN_PYTHON, os.path.expanduser(python or sys.executable)]
            command += ["-m", "sortie.dask._main", "worker", f"--memory={limit}"]
            command += [f"--host={host}" for host in hosts or [LOOPBACK]]
            security = security_of(key)
            scheduler = {
                "contact": hosts[0] if hosts else LOOPBACK,
                "host": EVERYWHERE if hosts else LOOPBACK,
                "port": 0,
                "dashboard": True,
                "dashboard_address": usual_dashboard_address(),
                **(scheduler_options or {}),
                "security": security,
            }

            def launch(*arguments: str) -> Future[Any]:
                task = services.shell([*command, *arguments])
                self._tasks.add(task)
                return task

            # Dask reads "cores" and "memory" for scale(cores=...) and scale(memory=...).
            worker: dict[str, Any] = {"launch": launch, "retire": self._retire, "cores": cores}
            if limit:
                worker["memory"] = limit
            super().__init__(
                scheduler={"cls": Scheduler, "options": scheduler},
                worker={"cls": _Worker, "options": worker},
                security=security,
                name=name,
                asynchronous=asynchronous,
                loop=loop,
                silence_logs=silence_logs,
            )
        except BaseException:
            self.executor.shutdown()
            raise
        if n_workers:
            self.scale(n_workers)

    @property
    def idle(self) -> str | float | datetime.timedelta | None:
        """How long the workers are kept without work. You may change it; None means no limit."""
        return self._idle_watch.limit

    @idle.setter
    def idle(self, limit: str | float | datetime.timedelta | None) -> None:
        if limit is not None:
            seconds_of(limit)  # raises ValueError if the limit is not a time
        self._idle_watch.limit = limit

    @property
    def dashboard_link(self) -> str:
        """The address of Dask's dashboard, with its token."""
        if self.scheduler is None:
            return ""
        link = format_dashboard_link(self.scheduler.dashboard_host, self.scheduler.http_server.port)
        return f"{link}?token={self.scheduler.token}"

    def scale(self, n: int = 0, memory: Any = None, cores: int | None = None, jobs: int = 0) -> Any:
        """Asks for n workers, or for enough workers to have this much memory or this many cores.

        It does not wait for them. `jobs` is accepted for dask-jobqueue's sake, and also counts
        workers.
        """
        for name in self._ended():
            self.worker_spec.pop(name, None)
        return super().scale(max(n, jobs), memory=memory, cores=cores)

    def adapt(
        self,
        *args: Any,
        minimum_jobs: int | None = None,
        maximum_jobs: int | None = None,
        **options: Any,
    ) -> Any:
        """Scales with the load, as Dask's other clusters do. The limits on jobs count workers."""
        if minimum_jobs is not None:
            options["minimum"] = max(minimum_jobs, options.get("minimum", 0))
        if maximum_jobs is not None:
            options["maximum"] = min(maximum_jobs, options.get("maximum", maximum_jobs))
        return super().adapt(*args, **options)

    def job_script(self) -> str:
        """Raises an error that says how to see the batch script, which belongs to a sortie pool."""
        raise NotImplementedError("`sortie check --script SITE` prints each pool's batch script")

    def _ipython_display_(self, **kwargs: Any) -> None:
        from IPython.display import display

        if self.status == Status.closed:  # Dask would show its last workers, and dead links
            display({"text/plain": f"SortieCluster({self.name}, closed)"}, raw=True)
            return
        super()._ipython_display_(**kwargs)
        if self.status == Status.running:
            display(dashboard_links(self), raw=True)

    async def _start(self) -> None:
        await super()._start()
        self._watching = self._watching or asyncio.ensure_future(self._watch())

    async def _watch(self) -> None:
        await asyncio.gather(self._idle_watch.run(self), watch_for_no_workers(self))

    def _new_worker_name(self, worker_number: int) -> str:
        self._i = worker_number + 1  # a reused name would find the old worker's task
        return f"sortie-{worker_number}"

    def _ended(self) -> dict[str, _Worker]:
        return {name: worker for name, worker in self.workers.copy().items() if worker.task.done()}

    def _update_worker_status(self, op: str, msg: Any) -> None:
        # SpecCluster would cancel the task of a worker that waits for its next block.
        Cluster._update_worker_status(self, op, msg)

    async def _retire(self, name: str) -> None:
        if self.status == Status.running:
            await self.scheduler.retire_workers(names=[name])

    async def _wait_for_workers(self, n_workers: int = 0, timeout: Any = None) -> None:
        waiting = asyncio.ensure_future(super()._wait_for_workers(n_workers, timeout))
        try:
            with self._idle_watch.workers_awaited():
                while not (await asyncio.wait([waiting], timeout=0.1))[0]:
                    ended = [w for name, w in self._ended().items() if name in self.worker_spec]
                    if ended and len(self.worker_spec) - len(ended) < n_workers:
                        raise ClusterError(ended[0].explain())
            await waiting
        finally:
            waiting.cancel()

    async def _close(self) -> None:
        if self._watching:
            self._watching.cancel()
        try:
            await super()._close()
        finally:
            self.executor.shutdown(wait=False)
            job = self.executor._job
            ended = asyncio.wrap_future(job.ended)
            while not (await asyncio.wait([ended], timeout=_CLOSE_SECONDS))[0]:
                left = job.connection.pending.copy().values()
                if left and all(task in self._tasks for task in left):
                    self.executor.kill(wait=False)


class _Worker(ProcessInterface):
    """The task of one worker."""

    def __init__(
        self,
        scheduler: str,
        name: str,
        launch: Callable[[str, str], Future[Any]],
        retire: Callable[[str], Awaitable[None]],
        **_: Any,
    ) -> None:
        super().__init__()
        self.name, self._retire = name, retire
        port = scheduler.rpartition(":")[2]
        self.task = launch(f"--port={port}", f"--name={name}")
        self.task.add_done_callback(self._report)

    def explain(self) -> str:
        failure = failure_of(self.task)
        lines = self.task.stderr.splitlines()[-5:]
        advice = "Computations fail when all have ended so; cluster.scale(N) asks for new ones."
        said = "\n  ".join([f"Dask worker {self.name} has ended for good: {failure}", *lines])
        return f"{said}\n{advice}"

    def _report(self, task: concurrent.futures.Future[Any]) -> None:
        if not task.cancelled() and failure_of(task):
            _log.error("%s", self.explain())

    async def close(self) -> None:
        await self._retire(self.name)
        if not self.task.done():
            self.task._job.cancel([self.task], unstarted=False, wait=False)
        await super().close()
