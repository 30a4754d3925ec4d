"""Decides what a future stands for when it is pickled as part of a call."""

from __future__ import annotations

import concurrent.futures
import subprocess
from typing import Any

from ..._node import pickling
from ..._node.actors.futures import MethodFuture
from ..._node.reducers import Reduced
from ..errors import dependency_error
from ..future import Future, failure_of, known_failure
from ..job.job import Job
from .puts import Put


def reduce_future(
    job: Job, future: concurrent.futures.Future[Any], inputs: list[Any] | None
) -> Any:
    """Appends a future of the job to the call's inputs, and puts a placeholder into the pickle.

    Any other future must have finished, and is replaced by its value. So must every future if
    `inputs` is None, as it is for a module's variables, which belong to no single call.
    """
    stays_on_cluster = inputs is not None and getattr(future, "_job", None) is job
    failure = known_failure(future) if stays_on_cluster else failure_of(future)
    if failure is not None:
        raise dependency_error(failure)
    if isinstance(future, Future) and future._service:
        raise TypeError(
            "a service's future cannot be an argument, because a service never returns a value; "
            "pass its address() instead"
        )
    if isinstance(future, Future) and future._job is job and inputs is not None:
        if isinstance(future, Put):
            return future.reduce(inputs)
        saved = future._saved_value
        if saved is None:
            inputs.append(future)
        if future._command:  # the call runs only if the command succeeds, and gets no output
            return subprocess.CompletedProcess, (future._command, 0)
        if saved:  # it is read again, because the script may have changed its own copy
            return next, (iter([saved()]),)
        value = Reduced(pickling.input_value, len(inputs) - 1)
        # The value may be an object of one of the script's classes. Those classes are loaded
        # first, so that their methods see the globals as they are at this submit.
        return (pickling.after, (future._classes, value)) if future._classes else value.__reduce__()
    if isinstance(future, MethodFuture) and inputs is not None and not future.done():
        inputs.append(future)  # the call is deferred until the method has ended
        return pickling.input_value, (len(inputs) - 1,)
    if future.done():
        return next, (iter([future.result()]),)
    raise TypeError(
        "an unfinished future can only be passed to a call of its own executor; "
        "pass its result() instead"
    )
