"""Runs Python calls, shell commands and MPI tasks on a laptop or a supercomputer.

Start with `Executor`, which is a `concurrent.futures.Executor`.
"""

from typing import TYPE_CHECKING

from . import _import_log
from ._cancel import cancel, kill
from ._collect import collect
from ._errors import (
    ClusterError,
    DependencyError,
    DetachedError,
    InitializerError,
    RemoteError,
    TaskError,
)
from ._executor import Executor
from ._future import Future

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

_import_log.start()

# Tracebacks and pickles show the names that users import.
for _name in __all__:
    if _name != "Skipped":  # runners know it by its own module, and need not have sortie
        globals()[_name].__module__ = __name__


def __getattr__(name: str) -> object:
    """Loads Skipped on first use, as its module brings cloudpickle, which is slow to import."""
    if name != "Skipped":
        raise AttributeError(f"module 'sortie' has no attribute {name!r}")
    from ._node.pickling import Skipped

    return Skipped
