"""Gives the outcome of a task the form that it has in Globus Compute."""

from __future__ import annotations

import concurrent.futures
import time
import uuid
from concurrent.futures.process import _RemoteTraceback
from typing import Any

from .._client.errors import ClusterError, InitializerError, TaskError
from .._client.future import Future, StandardFuture
from .._node import apps
from .._node.exceptions import RemoteError


class _TaskExecutionFailed(Exception):
    """A task raised or crashed. `remote_data` says how, and `__cause__` is the exception."""

    def __init__(
        self,
        remote_data: str,
        completion_t: str | None = None,
        task_details: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(remote_data)
        self.remote_data = remote_data
        self.completion_t = completion_t or str(time.time())
        self.task_details = task_details


class _SerializationError(Exception):
    """A call could not be pickled here, or its result could not be unpickled."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


TaskExecutionFailed: type[_TaskExecutionFailed]
SerializationError: type[_SerializationError]
ShellResult: type[apps.ShellResult]
try:
    # A program that has the SDK may still name its classes, in `except` or `isinstance`.
    import globus_compute_sdk.errors
except ImportError:
    TaskExecutionFailed, SerializationError = _TaskExecutionFailed, _SerializationError
    ShellResult = apps.ShellResult
    for _own in TaskExecutionFailed, SerializationError:
        _own.__name__ = _own.__qualname__ = _own.__name__.lstrip("_")
        _own.__module__ = "sortie.globus"
else:
    TaskExecutionFailed = globus_compute_sdk.errors.TaskExecutionFailed
    SerializationError = globus_compute_sdk.errors.SerializationError
    ShellResult = globus_compute_sdk.ShellResult


class ComputeFuture(StandardFuture[Any]):
    """The future of one task. `task_id` is a UUID, which sortie itself does not use."""

    def __init__(self, task: Future[Any]) -> None:
        super().__init__()
        self.task_id = str(uuid.uuid4())
        self._task: Future[Any] | None = task
        task.add_done_callback(self._settle)

    def running(self) -> bool:
        task = self._task
        return task is not None and task.running()

    def cancel(self) -> bool:
        """Cancels the task unless it has started, and returns whether the future is canceled."""
        task = self._task
        return super().cancel() if task is not None and task.cancel() else self.cancelled()

    def _settle(self, task: concurrent.futures.Future[Any]) -> None:
        if task.cancelled():
            super().cancel()
            self.set_running_or_notify_cancel()
        elif task.exception() is not None:
            self.set_exception(_translated(task.exception()))
        elif type(task.result()) is apps.ShellResult:
            self.set_result(ShellResult(**vars(task.result())))
        else:
            self.set_result(task.result())
        self._task = None  # so that the cluster may drop the value


def _translated(error: Any) -> BaseException:
    """Returns the exception that Globus Compute would raise for this failure."""
    translated: BaseException
    if isinstance(error.__cause__, (_RemoteTraceback, RemoteError)):
        translated = TaskExecutionFailed(str(error.__cause__).strip('\n"'))
    elif isinstance(error, TaskError):
        translated = TaskExecutionFailed(str(error))
    elif isinstance(error, (ClusterError, InitializerError)):
        return error
    else:
        translated = SerializationError(f"{type(error).__name__}: {error}")
    translated.__cause__ = error
    return translated
