"""The exceptions that sortie itself raises. A call's own exception keeps its type."""

from __future__ import annotations

from concurrent.futures import BrokenExecutor

_STDERR_LINES = 10
_STDERR_CHARACTERS = 2000


class TaskError(Exception):
    """A task ended without a value or an exception of its own.

    For example, it crashed, it exceeded a time or memory limit, or no worker could run it.

    `reason` says in words what happened. `cause` says it in one stable word for programs to test,
    such as "exited", "timed_out", "memory" or "lost". `exit_code` is the code that a shell would
    report, or None if the task never ran. `stderr` is what the task wrote to standard error.
    """

    def __init__(
        self, reason: str, cause: str = "", exit_code: int | None = None, stderr: str = ""
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.cause = cause
        self.exit_code = exit_code
        self.stderr = stderr

    def __str__(self) -> str:
        tail = self.stderr[-_STDERR_CHARACTERS:].rstrip().splitlines()[-_STDERR_LINES:]
        if not tail:
            return self.reason
        return "\n    ".join([f"{self.reason}; its stderr ends with:", *tail])


class DependencyError(Exception):
    """A call did not run, because a future among its arguments failed.

    `__cause__` is the exception of that future.
    """


class DetachedError(Exception):
    """The executor detached before this call ended. `sortie.collect` gives its result."""


class ClusterError(BrokenExecutor):
    """The cluster could not be started or reached, or it refused a request."""


class InitializerError(BrokenExecutor):
    """The executor's initializer raised the exception in `__cause__`."""


def dependency_error(cause: BaseException) -> DependencyError:
    # Only the first failure is kept, so that a long chain of calls has a short traceback.
    if isinstance(cause, DependencyError) and cause.__cause__:
        cause = cause.__cause__
    detail = f": {cause}" if str(cause) else ""
    error = DependencyError(
        "this call did not run, because a future among its arguments ended with "
        f"{type(cause).__name__}{detail}"
    )
    error.__cause__ = cause
    return error
