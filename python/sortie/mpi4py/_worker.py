"""A worker: the process that imports the script once, and then makes the pool's calls."""

from __future__ import annotations

import contextlib
import importlib
import importlib.machinery
import importlib.util
import io
import os
import pickle
import sys
import traceback
from types import ModuleType
from typing import Any, Callable, NamedTuple, Sequence, Tuple

MAIN_NAME = "__worker__"

# The kinds of reply. BROKEN says that the worker could not start, and ASKED that it wants MPI.
RETURNED, RAISED, BROKEN, ASKED = range(4)
#: A call's pickles, cut around what is large.
Pieces = Tuple[bytes, ...]
#: A call that only makes its worker start.
START: Pieces = ()


class Setup(NamedTuple):
    file: str  # of the script, or empty if workers do not import it
    module: str  # its name, under `python -m`
    source: bytes  # its text, if it has no such name
    alone: bool  # the workers never become ranks
    path: list[str]
    wdir: str
    env: dict[str, str]
    argv: Sequence[str] = ()
    globals: bytes = b""
    initializer: bytes = b""  # with its arguments


class Reply(NamedTuple):
    kind: int
    value: bytes = pickle.dumps(None)
    traceback: str = ""
    stdout: str = ""
    stderr: str = ""


class _NotARank(BaseException):
    """Stops a call that asks for MPI in a plain task. The pool runs it again among ranks."""


class Worker:
    """Runs the calls. It is also an import hook, since a call asks for MPI by importing it."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._pid = os.getpid()
        self._cwd = os.getcwd()
        self._started: Reply | None = None
        self.alone = setup.alone
        self.importing = False
        self.asked = False
        #: Returns once all workers are about to start MPI. Only a rank has it.
        self.gather: Callable[[], None] | None = None

    def run(self, *call: bytes) -> Reply:
        if self.asked and not self.gather:  # the pool is about to replace this process
            return Reply(ASKED)
        if self._started is None:
            self._started = self._attempt(self._start, BROKEN)
        elif os.getcwd() != self._cwd:  # the runner has gone back to where each task starts
            os.chdir(self._cwd)
        if call == START or self._started.kind != RETURNED:
            return self._started
        return self._attempt(lambda: _apply(call), RAISED)

    def _attempt(self, action: Callable[[], object], failure: int) -> Reply:
        try:
            reply = Reply(RETURNED, dumps(action(), by_name=bool(self._setup.file)))
        except BaseException as error:
            reply = _report(error, failure)
        # The flag decides, because the call may have caught _NotARank.
        return Reply(ASKED) if self.asked and not self.gather else reply

    def _start(self) -> None:
        setup = self._setup
        sys.meta_path.insert(0, self)
        sys.argv = list(setup.argv)
        sys.path += setup.path
        os.chdir(setup.wdir)
        os.environ.update(setup.env)
        main = sys.modules["__main__"] = sys.modules[MAIN_NAME] = ModuleType(MAIN_NAME)
        vars(main).update(pickle.loads(setup.globals))
        if setup.file:
            self.importing = True
            exec(_script_code(setup, main), vars(main))
            self.importing = False
        initializer, args, kwargs = pickle.loads(setup.initializer)
        if initializer is not None:
            initializer(*args, **kwargs)
        self._cwd = os.getcwd()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name == "mpi4py.MPI" and os.getpid() == self._pid and not self.alone:
            self._ask()
        if name != "mpi4py.futures":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _FuturesLoader(name, spec.origin)
        return spec

    def _ask(self) -> None:
        before, self.asked = self.asked, True
        if self.gather is None:
            raise _NotARank
        if not before:
            self.gather()

    def start_mpi(self) -> None:
        """Starts MPI with the other workers.

        If that fails, the call that asked reports the error.
        """
        self.asked = True
        with contextlib.suppress(Exception):
            _world()


class _FuturesLoader(importlib.machinery.SourceFileLoader):
    """Loads mpi4py.futures with a get_comm_workers that knows of this pool."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for holder in (module, module.pool):
            vars(holder)["get_comm_workers"] = get_comm_workers


current: Worker | None = None


def prepare(setup: Setup) -> None:
    """Makes this process a worker. The setup waits for the first call, which can report errors."""
    global current
    # As under mpi4py, a worker sets up its own logging, and what that prints reaches the script.
    importlib.import_module("_sortie.logs").disconnect()
    current = Worker(setup)


def run(*call: bytes) -> Reply:
    assert current is not None
    return current.run(*call)


def get_comm_workers() -> Any:
    """Returns the communicator of all the pool's workers. It can only be called in a worker."""
    if current is not None and current.alone:
        raise RuntimeError("the workers have no communicator, as their pool has ranks=False")
    if current is not None:
        return _world()
    if "mpi4py.futures" in sys.modules:  # this may be a worker of its MPICommExecutor
        return sys.modules["mpi4py.futures"].get_comm_workers()
    raise RuntimeError("the workers' communicator is not accessible here; ask for it in a call")


def _world() -> Any:
    mpi = importlib.import_module("mpi4py.MPI")
    if not mpi.Is_initialized():
        mpi.Init_thread()
    return mpi.COMM_WORLD


def refuse_if_importing() -> None:
    if current is not None and current.importing:
        raise RuntimeError(
            "the script starts a pool while a worker imports it; "
            'put that part under `if __name__ == "__main__":`'
        )


def dumps(value: object, by_name: bool) -> bytes:
    """Pickles functions by name if it can, so that all calls share the script's globals."""
    if by_name:
        with contextlib.suppress(pickle.PicklingError, AttributeError):
            return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    import cloudpickle

    return bytes(cloudpickle.dumps(value))


def apply_to_chunk(function: Callable[..., Any], chunk: list[tuple[Any, ...]]) -> list[Any]:
    return [function(*args) for args in chunk]


def apply_to_item(function: Callable[..., Any], *args: Any) -> list[Any]:
    return [function(*args)]


def _apply(pieces: Pieces) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(b"".join(pieces)))
    call = unpickler.load()
    while isinstance(call, list):  # an argument that was pickled ahead
        call = unpickler.load()
    function, args, kwargs = call
    return function(*args, **kwargs)


def _script_code(setup: Setup, main: ModuleType) -> Any:
    main.__file__ = setup.file
    if not setup.module:
        return compile(setup.source, setup.file, "exec", dont_inherit=True)
    spec: Any = importlib.util.find_spec(setup.module)
    if spec is None:
        raise ModuleNotFoundError(f"No module named {setup.module!r}", name=setup.module)
    main.__spec__, main.__package__ = spec, spec.parent
    return spec.loader.get_code(spec.name)


def _report(error: BaseException, kind: int) -> Reply:
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    text += f"(raised on {os.uname().nodename})\n"
    try:
        return Reply(kind, dumps(error, by_name=True), text)
    except Exception as pickle_error:
        return Reply(kind, pickle.dumps(pickle.PicklingError(str(pickle_error))), text)
