"""Runs Python calls, shell commands and MPI tasks on a laptop or a supercomputer.

Start with `Executor`, which is a `concurrent.futures.Executor`.
"""

import importlib
from typing import TYPE_CHECKING

from ._client.cancel import cancel, kill, stop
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
from ._node.exceptions import ActorError, RemoteError, StreamError
from ._pickle import import_log

if TYPE_CHECKING:
    from ._node.actors.handle import Actor
    from ._node.pickling import Skipped
    from ._node.streams.reader import Stream

__version__ = "0.1.0"

__all__ = [
    "Actor",
    "ActorError",
    "ClusterError",
    "DependencyError",
    "DetachedError",
    "Executor",
    "Future",
    "InitializerError",
    "RemoteError",
    "Skipped",
    "Stream",
    "StreamError",
    "TaskError",
    "cancel",
    "collect",
    "kill",
    "stop",
]

import_log.start()

# These are loaded on first use, because their modules import cloudpickle, which is slow.
_LAZY = {
    "Actor": "._node.actors.handle",
    "Skipped": "._node.pickling",
    "Stream": "._node.streams.reader",
}

# Tracebacks and pickles show the names that users import. A class that calls may use keeps its own
# module, because a runner knows the class by that module and need not have sortie.
for _name in set(__all__) - {*_LAZY, "ActorError"}:
    globals()[_name].__module__ = __name__


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'sortie' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name], __name__), name)
