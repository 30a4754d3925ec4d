"""Runs a Globus Compute program with no endpoint and no cloud service.

Import `Executor`, `ShellFunction` and `MPIFunction` from here. The SDK need not be installed.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import json
import sys
import threading
import uuid
from typing import Any, Callable, Iterable, Mapping, NoReturn

from .._adapters.arguments import check_cluster_arguments
from .._adapters.resource_spec import ResourceSpec
from .._adapters.survey import Destination, survey
from .._client import executor
from .._node.apps import MPIFunction, ShellFunction, call_in_source
from ._future import ComputeFuture, SerializationError, ShellResult, TaskExecutionFailed
from ._template import RUNTIME, site_values

__all__ = [
    "ComputeFuture",
    "Executor",
    "MPIFunction",
    "SerializationError",
    "ShellFunction",
    "ShellResult",
    "TaskExecutionFailed",
]


class Executor(concurrent.futures.Executor):
    """Takes the same arguments as the SDK's executor, but only two of them have an effect.

    Those two are read at each `submit`, so you may change them between tasks.

    Args:
        resource_specification: With `num_nodes`, `ranks_per_node` or `num_ranks`, the task is an
            MPI task, which starts its ranks with $PARSL_MPI_PREFIX. It may also hold task flags.
        user_endpoint_config: Values for the variables in the site file. Each different set of
            values gets a cluster of its own, which starts with its first task.
        cluster: Arguments of `sortie.Executor`. `site` may name an endpoint's config file.
    """

    def __init__(
        self,
        endpoint_id: object = None,
        client: object = None,
        task_group_id: object = None,
        resource_specification: dict[str, Any] | None = None,
        user_endpoint_config: dict[str, Any] | None = None,
        label: str = "",
        batch_size: int = 128,
        amqp_port: int | None = None,
        api_burst_limit: int = 4,
        api_burst_window_s: int = 16,
        serializer: object = None,
        result_serializers: object = None,
        **cluster: Any,
    ) -> None:
        check_cluster_arguments("Executor", cluster)
        self.endpoint_id = endpoint_id
        self.client = client
        self.task_group_id = task_group_id or uuid.uuid4()
        self.resource_specification = resource_specification
        self.user_endpoint_config = user_endpoint_config
        self.label = label
        self.batch_size = batch_size
        self.amqp_port = amqp_port
        self.api_burst_limit = api_burst_limit
        self.api_burst_window_s = api_burst_window_s
        self.serializer = serializer
        self.result_serializers = result_serializers
        self.task_count_submitted = 0
        self._cluster = cluster
        self._functions: dict[str, Callable[..., Any]] = {}
        self._lock = threading.Lock()
        # Configs that give the site file the same values share an executor. The keys are JSON.
        self._pools: dict[str, executor.Executor] = {}
        self._pool_of_config: dict[str, executor.Executor] = {}
        self._is_shut_down = False

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("resource_specification", "user_endpoint_config") and value is not None:
            if not isinstance(value, dict):
                raise TypeError(f"{name} must be a dict or None, not {type(value).__name__}")
            try:
                json.dumps(value)
            except (TypeError, ValueError) as error:
                raise TypeError(f"{name} must be JSON-serializable: {error}") from None
        super().__setattr__(name, value)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> ComputeFuture:
        """Runs fn(*args, **kwargs) once. If fn raises, the future raises TaskExecutionFailed."""
        resources = ResourceSpec(self._pool(), self.resource_specification or {})
        future = ComputeFuture(resources.submit(fn, *args, **kwargs))
        self.task_count_submitted += 1
        return future

    def register_function(
        self, fn: Callable[..., Any], function_id: object = None, **metadata: object
    ) -> str:
        """Returns an id that this executor's `submit_to_registered_function` takes."""
        self._check_open()
        registered = str(function_id or uuid.uuid4())
        self._functions[registered] = fn
        return registered

    def register_source_code(self, source: str, function_name: str, **metadata: object) -> str:
        """Registers the function `function_name`, which `source` defines when a node runs it."""
        return self.register_function(functools.partial(call_in_source, source, function_name))

    def submit_to_registered_function(
        self,
        function_id: object,
        args: Iterable[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
    ) -> ComputeFuture:
        if str(function_id) not in self._functions:
            raise ValueError(
                f"this executor has no function {function_id}, and cannot fetch one from Globus; "
                f"call register_function(fn, function_id={str(function_id)!r}) first"
            )
        return self.submit(self._functions[str(function_id)], *(args or ()), **(kwargs or {}))

    def reload_tasks(self, task_group_id: object = None) -> NoReturn:
        raise NotImplementedError(
            "this executor's tasks end with its program; for tasks that outlive it, use "
            "sortie.Executor(name=...), detach() and sortie.collect()"
        )

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Accepts no more tasks, and by default waits for the submitted tasks to finish.

        With `cancel_futures`, the tasks that have not started are canceled.
        """
        for pool in self._close():
            pool.shutdown(wait=False, cancel_futures=cancel_futures)
        if wait:
            self.__exit__(None, None, None)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        # With an ExitStack, a Ctrl-C during the wait for one executor also reaches the others.
        stack = contextlib.ExitStack()
        for pool in self._close():
            pool.shutdown(wait=False)  # so each releases its nodes as soon as it is done
            stack.push(pool)
        stack.__exit__(kind, error, traceback)

    def _close(self) -> list[executor.Executor]:
        with self._lock:
            self._is_shut_down = True
            return list(self._pools.values())

    def _check_open(self) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _pool(self) -> executor.Executor:
        config = self.user_endpoint_config or {}
        key = json.dumps(config, sort_keys=True)
        with self._lock:
            self._check_open()
            if key not in self._pool_of_config:
                destination = survey(self._cluster, [*config, RUNTIME])
                if not self._pools:
                    self._warn_if_local(destination)
                values = {
                    **(self._cluster.get("site_values") or {}),
                    **site_values(destination, config),
                }
                filled = json.dumps(values, sort_keys=True, default=str)
                if filled not in self._pools:
                    arguments = {**self._cluster, "site_values": values}
                    self._pools[filled] = executor.Executor(**arguments)
                self._pool_of_config[key] = self._pools[filled]
            return self._pool_of_config[key]

    def _warn_if_local(self, destination: Destination) -> None:
        """Warns if a program that names an endpoint would run its tasks on this machine."""
        chosen = any(name.startswith("local_") for name in self._cluster)
        is_elsewhere = destination.site or destination.standing or destination.given
        if self.endpoint_id and not (chosen or is_elsewhere):
            print(
                "sortie: endpoint_id is ignored and there is no site file, so tasks run on this "
                "machine; give the endpoint's config as site= or in SORTIE_SITE",
                file=sys.stderr,
            )
