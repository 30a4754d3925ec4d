"""Runs Parsl's Python, bash and MPI apps: `Config(executors=[SortieExecutor()])`."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any, Callable

from parsl.data_provider.staging import Staging
from parsl.executors.base import ParslExecutor
from parsl.executors.errors import ExecutorError, InvalidResourceSpecification
from parsl.monitoring.radios.base import RadioConfig
from parsl.monitoring.radios.filesystem import FilesystemRadio

from .._adapters.arguments import check_cluster_arguments
from .._adapters.resource_spec import ResourceSpec
from .._client.executor import Executor

__all__ = ["SortieExecutor"]

_IN_EACH_APP = "ask for {} in an app's parsl_resource_specification"
# The arguments of HighThroughputExecutor and MPIExecutor that most configs have.
_INSTEAD = {
    "provider": "describe the nodes as a pool of a site file, and name that with site=",
    "max_workers_per_node": "use max_tasks_per_node in the site file's pool, or max_workers=",
    "max_workers_per_block": "use max_tasks_per_node in the site file's pool, or max_workers=",
    "cores_per_worker": _IN_EACH_APP.format("cores"),
    "mem_per_worker": _IN_EACH_APP.format("memory"),
    "available_accelerators": "use accelerators in the site file's pool",
    "mpi_launcher": _IN_EACH_APP.format("mpi"),
    "address": "name the network with interface=",
    "cpu_affinity": "use affinity in the site file's pool",
    "encrypted": "leave it out, as the cluster's connections always are",
    "worker_debug": "leave it out",
}


class SortieExecutor(ParslExecutor):
    """Takes the place of both HighThroughputExecutor and MPIExecutor, and of their provider.

    Args:
        label: The name by which an app's `executors` picks this one.
        storage_access: Parsl's staging providers.
        working_dir: Where the staging providers put the files that they fetch.
        remote_monitoring_radio: How apps report to Parsl's monitoring. By default, through files.
        cluster: Arguments of `sortie.Executor`, such as `site`, `dir` and `max_workers`.
    """

    def __init__(
        self,
        label: str = "sortie",
        *,
        storage_access: list[Staging] | None = None,
        working_dir: str | None = None,
        remote_monitoring_radio: RadioConfig | None = None,
        **cluster: Any,
    ) -> None:
        super().__init__()
        check_cluster_arguments("SortieExecutor", cluster, _INSTEAD)
        self.label = label
        self.storage_access = storage_access
        self.working_dir = working_dir
        self.remote_monitoring_radio = remote_monitoring_radio or FilesystemRadio()
        self._cluster = cluster
        self._pool: Executor | None = None

    def __repr__(self) -> str:
        arguments = {"label": self.label, **self._cluster}
        return f"SortieExecutor({', '.join(f'{k}={v!r}' for k, v in arguments.items())})"

    def start(self) -> None:
        self._pool = Executor(**self._cluster)

    def submit(  # type: ignore[override]  # positional, so that an app may use these names
        self,
        func: Callable[..., Any],
        resource_specification: dict[str, Any],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Future[Any]:
        if self._pool is None:
            raise ExecutorError(self, "it has not started; give its Config to parsl.load()")
        try:
            resources = ResourceSpec(self._pool, resource_specification or {})
        except (TypeError, ValueError) as error:
            raise InvalidResourceSpecification(set(resource_specification), str(error)) from None
        return resources.submit(func, *args, **kwargs)

    def shutdown(self) -> None:
        """Ends the apps that have not finished, as Parsl's own executors do."""
        if self._pool is not None:
            self._pool.kill()
        super().shutdown()
