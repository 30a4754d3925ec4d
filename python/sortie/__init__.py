"""Runs Python calls, shell commands and MPI tasks on a laptop or a supercomputer.

Start with `Executor`, which is a `concurrent.futures.Executor`.
"""

from typing import TYPE_CHECKING

from ._client.cancel import cancel, kill
from ._client.collect import collect
from ._client.errors import (
    ClusterError,
    DependencyError,
    DetachedError,
    InitializerError,
    TaskError,
)
from ._client.executor import Executor
from ._client.future import Future
from ._node.exceptions import RemoteError
from ._pickle import import_log

if TYPE_CHECKING:
    from ._node.pickling import Skipped

__version__ = "0.1.0"

__all__ = [
    "ClusterError",
    "DependencyError",
    "DetachedError",
    "Executor",
    "Future",
    "InitializerError",
    "RemoteError",
    "Skipped",
    "TaskError",
    "cancel",
    "collect",
    "kill",
]

import_log.start()

# Tracebacks and pickles show the names that users import. Skipped keeps its own module, because a
# runner knows the class by that module and need not have sortie.
for _name in __all__:
    if _name != "Skipped":
        globals()[_name].__module__ = __name__


def __getattr__(name: str) -> object:
    """Loads Skipped on first use, because its module imports cloudpickle, which is slow."""
    if name != "Skipped":
        raise AttributeError(f"module 'sortie' has no attribute {name!r}")
    from ._node.pickling import Skipped

    return Skipped
