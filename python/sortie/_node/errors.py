"""How a call's exception reaches the script."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
from typing import Any, List, NamedTuple, Tuple, Union

from . import large, travelled
from .exceptions import RemoteError
from .pickling import PROTOCOL, fingerprint, loads
from .reducers import Reduced
from .results import dump_result

#: The pieces of a value's pickle and None, or those of an exception's pickle and a summary of it.
Outcome = Tuple[List[large.Piece], Union[str, None]]


class Raised(NamedTuple):
    """An exception on its way to the script."""

    exception: bytes | None  # None if even its class cannot be pickled
    summary: str
    traceback: str
    in_initializer: bool
    results: bytes | None  # the results of the chunk's items before the item that raised

    def rebuild(self) -> BaseException:
        """Returns the exception, with its traceback from the node as its cause."""
        error: BaseException
        try:
            if self.exception is None:
                raise pickle.PicklingError("its class cannot be pickled")
            error = loads(self.exception)
        except BaseException as failure:
            error = RemoteError(f"{self.summary} (this exception could not be rebuilt: {failure})")
        add_remote_traceback(error, self.traceback)
        return error


def add_remote_traceback(error: BaseException, traceback: str) -> None:
    """Makes the traceback from the node the exception's cause, as ProcessPoolExecutor does."""
    kind: Any = RemoteError
    with contextlib.suppress(RuntimeError):  # the module cannot be imported once Python is exiting
        # Tools look for this very class.
        from concurrent.futures.process import _RemoteTraceback as kind
    # A frozen dataclass would refuse a plain assignment.
    object.__setattr__(error, "__cause__", kind(f'\n"""\n{traceback}"""'))


def bare_exception(cls: type[BaseException], args: tuple[Any, ...], state: Any) -> BaseException:
    error = cls.__new__(cls)
    error.args = args
    vars(error).update(state)
    return error


def pickle_exception(error: BaseException) -> bytes | None:
    # Unpickling calls the constructor with the exception's args. A constructor that takes other
    # parameters then fails, or garbles the message. So the pickle is tried out first.
    with contextlib.suppress(Exception):
        data = dump_result(error)
        copy = loads(data)
        if type(copy) is type(error) and (
            fingerprint(copy.args) == fingerprint(error.args) or str(copy) == str(error)
        ):
            return data
    with contextlib.suppress(Exception):
        args = tuple(arg if fingerprint(arg) else repr(arg) for arg in error.args)
        state = {name: value for name, value in vars(error).items() if fingerprint(value)}
        return dump_result(Reduced(bare_exception, type(error), args, state))
    return None


def report(
    error: BaseException, results: bytes | None = None, in_initializer: bool = False
) -> Outcome:
    import traceback

    where = f"{os.uname().nodename}, under {sys.executable}"
    if type(error) is ModuleNotFoundError and error.args == (f"No module named {error.name!r}",):
        error.msg += f" on {where}"  # the script's own Python may well have the module
        error.args = (error.msg,)
    try:
        plain = str(error).strip().partition("\n")[0][:500]
        message = travelled.explain(error, plain)
    except Exception:
        message = plain = ""
    summary = type(error).__name__ + (f": {message}" if message else "")
    summary = summary.encode(errors="backslashreplace").decode()

    # The user's traceback starts below sortie's own frames.
    frames = error.__traceback__
    while frames and frames.tb_next and _is_own(frames.tb_frame.f_globals):
        frames = frames.tb_next
    rank = os.environ.get("SORTIE_RANK")
    place = f"in rank {rank} on" if rank else "on"
    text = "".join(traceback.format_exception(type(error), error, frames))
    if message != plain:
        text += f"({message})\n"
    text += f"(raised {place} {where})\n"

    raised = Raised(pickle_exception(error), summary, text, in_initializer, results)
    return [pickle.dumps(tuple(raised), PROTOCOL)], summary


def _is_own(namespace: dict[str, Any]) -> bool:
    return str(namespace.get("__name__")).startswith(f"{__package__}.")
