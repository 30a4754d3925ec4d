"""What the Parsl and Globus Compute adapters run on a node. It is pickled with each call."""

from __future__ import annotations

import collections
import contextlib
import keyword
import os
import signal
import stat
import subprocess
import tempfile
from typing import IO, Any, Callable, Mapping

_TIMED_OUT = 124  # the exit code of timeout(1)
_GRACE_SECONDS = 5
_SHOWN_LINES = 10


def call_with_prefix(
    launcher: str | None,
    variables: Mapping[str, str],
    function: Callable[..., Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Sets Parsl's MPI variables, and calls the function. The process ends with this one call."""
    prefix = os.environ["SORTIE_MPIEXEC"] + (f" --mpi {launcher}" if launcher else "")
    for name in ("MPI", "MPIEXEC", "SRUN", "APRUN"):
        os.environ[f"PARSL_{name}_PREFIX"] = prefix
    hosts = os.environ["SORTIE_HOSTS"]
    ranks = int(os.environ["SORTIE_RANKS"])
    nodes = len(hosts.split(","))
    os.environ.update(
        PARSL_MPI_NODELIST=hosts,
        PARSL_NUM_NODES=str(nodes),
        PARSL_NUM_RANKS=str(ranks),
        PARSL_RANKS_PER_NODE=str(-(-ranks // nodes)),
    )
    os.environ.update(variables)
    return function(*args, **kwargs)


def call_in_source(source: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
    namespace: dict[str, Any] = {"__name__": "__source__"}
    exec(source, namespace)
    return namespace[name](*args, **kwargs)


class ShellResult:
    """How a command ended, with the last lines of its output."""

    def __init__(
        self, cmd: str, stdout: str, stderr: str, returncode: int, exception_name: str | None = None
    ) -> None:
        self.cmd = cmd
        self.stdout = stdout
        self.stderr = stderr
        self.returncode = returncode
        self.exception_name = exception_name

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def __str__(self) -> str:
        lines = [f"exit code: {self.returncode}"]
        for name in ("stdout", "stderr") if self.returncode else ("stdout",):
            text = getattr(self, name).strip("\n").splitlines()
            cut = f" (its last {_SHOWN_LINES} lines)" if len(text) > _SHOWN_LINES else ""
            lines += [f"   {name}{cut}:", *text[-_SHOWN_LINES:]]
        if self.exception_name:
            lines.append(f"exception: {self.exception_name}")
        return "\n".join(lines)


class ShellFunction:
    """A bash command that you submit like a function. If it fails, its result says so.

    Args:
        cmd: Shell text. The call's keywords are put into it by `str.format`, without quoting.
        stdout: A file to append the standard output to.
        stderr: A file to append the standard error to.
        walltime: Seconds after which the command is ended, with the exit code 124.
        snippet_lines: How many lines from the end of each stream the result holds.
        name: The function's `__name__`.
        return_dict: Makes the result a dict, in place of a `ShellResult`.
    """

    _prefix = ""

    def __init__(
        self,
        cmd: str,
        stdout: str | None = None,
        stderr: str | None = None,
        walltime: float | None = None,
        snippet_lines: int = 1000,
        name: str | None = None,
        return_dict: bool = False,
    ) -> None:
        for argument, value in ("walltime", walltime), ("snippet_lines", snippet_lines):
            if value is not None and value < 0:
                raise ValueError(f"{argument} must be 0 or more, not {value}")
        self.__name__ = name or type(self).__name__
        if not self.__name__.isidentifier() or keyword.iskeyword(self.__name__):
            raise ValueError(f"name must be one that a Python function could have, not {name!r}")
        self.cmd = cmd
        self.stdout = stdout
        self.stderr = stderr
        self.walltime = walltime
        self.snippet_lines = snippet_lines
        self.return_dict = return_dict

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.cmd!r})"

    def __call__(self, /, **values: Any) -> Any:
        return self.execute_cmd_line(self._prefix + self.cmd.format(**values))

    def execute_cmd_line(self, cmd: str) -> Any:
        """Runs shell text as it is. A subclass that composes its own command calls this."""
        with _open_stream(self.stdout) as stdout, _open_stream(self.stderr) as stderr:
            code, exception_name = _run(cmd, stdout, stderr, self.walltime)
            tails = _tail(stdout, self.snippet_lines), _tail(stderr, self.snippet_lines)
        result = ShellResult(cmd, *tails, code, exception_name)
        return vars(result) if self.return_dict else result


class MPIFunction(ShellFunction):
    """Runs its first command under MPI, as the executor's `resource_specification` asks."""

    _prefix = "$PARSL_MPI_PREFIX "


def _open_stream(path: str | None) -> IO[str]:
    if path is None:
        return tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace")
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    return open(path, "a+", encoding="utf-8", errors="replace")


def _tail(stream: IO[str], lines: int) -> str:
    if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):  # reading a device may never end
        return ""
    stream.seek(0)
    return "".join(collections.deque(stream, lines or None))


def _run(
    cmd: str, stdout: IO[str], stderr: IO[str], walltime: float | None
) -> tuple[int, str | None]:
    process = subprocess.Popen(
        ["/bin/bash", "-c", cmd],
        stdout=stdout,
        stderr=stderr,
        start_new_session=walltime is not None,  # so that its children can be ended too
    )
    try:
        code = process.wait(walltime)
    except subprocess.TimeoutExpired:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(_GRACE_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        return _TIMED_OUT, "subprocess.TimeoutExpired"
    return code, "subprocess.CalledProcessError" if code else None
