"""Creates a job, with all that a worker needs to start the job's runners."""

from __future__ import annotations

import functools
import importlib.util
import marshal
import os
import pickle
import sys
from typing import Any, Callable

import cloudpickle

from ..._node.pickling import PROTOCOL
from ..._pickle.modules.state import absolute
from ..._pickle.owners import script_globals
from ..._pickle.script.names import names_in
from ..._pickle.script.variables import unpicklable
from .calls import Calls

#: The modules of `_node` that a runner imports. They are listed by hand, because the package may
#: be in a zip file. `bootstrap` is sent apart from them, and `apps` travels with its calls.
RUNNER_MODULES = (
    *("hand_over", "memory", "module_folder", "other_files", "packages", "result_files"),
    *("arrays", "c_libraries", "chunks", "classes", "errors", "imports", "in_place", "large"),
    *("logs", "modules", "payload", "pickling", "preload", "puts", "reducers", "results", "runner"),
    *("scratch", "script", "settings", "stacks", "travelled", "user_code"),
    *("channel", "exceptions", "handles", "sockets"),
    *("streams", "streams.producer", "streams.reader"),
    *("actors", "actors.caller", "actors.connection", "actors.futures", "actors.handle"),
    *("actors.actor_caller", "actors.deadlocks", "actors.inbox", "actors.lifecycle"),
    *("actors.messages", "actors.methods", "actors.shutdown"),
)

# For each module that is sent, its name in a runner and its name here.
_MODULES = {
    "cloudpickle": "cloudpickle",
    "cloudpickle.cloudpickle": "cloudpickle.cloudpickle",
    "cloudpickle.cloudpickle_fast": "cloudpickle.cloudpickle_fast",
    "_sortie": "sortie._node",
    **{f"_sortie.{module}": f"sortie._node.{module}" for module in RUNNER_MODULES},
}

# Any Python can parse this text, however old, and so can report that it has the wrong version. The
# modules follow after a NUL. They are bytecode, because compiling them would double the time that
# a runner takes to start.
_PROGRAM = """\
import marshal, os, sys
if tuple(sys.version_info[:2]) != {version!a}:
    sys.exit(
        "this node (%s) has Python %d.%d at %s, but the calls come from Python %d.%d at %s; "
        "run the script with the node's minor version, or name another `python` in its pool"
        % ((os.uname()[1],) + tuple(sys.version_info[:2]) + (sys.executable,) + {client!a})
    )
bootstrap, _attached = dict(__name__="_sortie_bootstrap"), marshal.loads(_attached)
exec(marshal.loads(_attached[0]), bootstrap)
bootstrap["start"](_attached[1])
"""


def create_job(
    calls: Calls,
    initializer: Callable[..., object] | None,
    initargs: tuple[Any, ...],
    python: str | os.PathLike[str] | None,
    **fields: object,
) -> int:
    """Returns the new job's id. The fields are those of the bridge's create message."""
    program = runner_program()
    # The initializer needs the modules too, so this is asked before the job is made.
    if calls.job.connection.request("other_files").result().get("other_files"):
        from ..._pickle.travelling import Travelling

        calls.functions.state.travelling = Travelling(calls.functions.bundles.modules)
    body = [program, _runner_setup(calls, initializer, initargs)]
    created = calls.job.connection.request(
        "create",
        body,
        sizes=list(map(len, body)),
        executable=sys.executable,
        python=os.fspath(python or ""),
        python_name="python{}.{}".format(*sys.version_info),
        **fields,
    ).result()
    calls.job.folder = created.get("folder", "")
    calls.job.durable = created.get("durable", False)
    return int(created["job"])


def _runner_setup(calls: Calls, initializer: Callable[..., object] | None, args: Any) -> bytes:
    """Returns the pickle that prepares each runner. _node/payload.py describes it."""
    calls.functions.state.read_settings()
    start = _pickle_initializer(calls, initializer, args) if initializer else None
    main = script_globals()
    basics = {"__file__": main["__file__"]} if "__file__" in main else {}
    path = absolute(calls.functions.state.first_path)
    return pickle.dumps((sys.prefix, path, basics, start), PROTOCOL)


def _pickle_initializer(calls: Calls, initializer: Callable[..., object], args: Any) -> bytes:
    variables = calls.functions.bundles.variables
    code = getattr(initializer, "__code__", None)
    variables.initialized = names_in(code).stored if code else frozenset()
    variables.is_initializer = True
    try:
        function = calls.functions.pickled(functools.partial(initializer, *args), inherits=True)
    except RuntimeError as error:
        raise unpicklable("the executor has initargs", args, error) from error
    variables.is_initializer = False
    calls.digests.set_initializer(initializer, args)
    calls.add_state(function)
    calls.job.hold(function.held)
    return function.for_step()


@functools.lru_cache(maxsize=None)
def runner_program() -> bytes:
    if int(cloudpickle.__version__.partition(".")[0]) < 3:
        raise ImportError(
            f"sortie needs cloudpickle 3 or later, but found {cloudpickle.__version__}; "
            f"run: {sys.executable} -m pip install --upgrade cloudpickle"
        )
    version = tuple(sys.version_info[:2])
    source = _PROGRAM.format(version=version, client=(*version, sys.executable))
    modules = {there: _compiled(here) for there, here in _MODULES.items()}
    return source.encode() + b"\0" + marshal.dumps((_compiled("sortie._node.bootstrap"), modules))


def _compiled(name: str) -> bytes:
    spec = importlib.util.find_spec(name)
    if spec is None:
        raise ImportError(f"{name} is missing; install sortie-hpc and cloudpickle 3 again")
    loader: Any = spec.loader
    return marshal.dumps(loader.get_code(name))
