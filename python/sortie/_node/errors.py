"""How a call's exception reaches the script."""

from __future__ import annotations

import os
import pickle
import sys
from typing import Any, List, NamedTuple, Tuple, Union

from . import large
from .pickling import PROTOCOL, Reduced, fingerprint, loads
from .results import dump_result

#: A pickled value and None, or a pickled exception and its summary.
Outcome = Tuple[List[large.Piece], Union[str, None]]


class Raised(NamedTuple):
    """An exception on its way to the client."""

    exception: bytes | None  # None if even its class cannot be pickled
    summary: str
    traceback: str
    in_initializer: bool
    results: bytes | None  # those of the chunk's items before the one that raised


def bare_exception(cls: type[BaseException], args: tuple[Any, ...], state: Any) -> BaseException:
    error = cls.__new__(cls)
    error.args = args
    vars(error).update(state)
    return error


def pickle_exception(error: BaseException) -> bytes | None:
    # Pickle calls the constructor with the exception's args. One that takes other parameters
    # then fails, or garbles the message.
    try:
        data = dump_result(error)
        copy = loads(data)
        if type(copy) is type(error) and fingerprint(copy.args) == fingerprint(error.args):
            return data
        if type(copy) is type(error) and str(copy) == str(error):
            return data
    except Exception:
        pass
    try:
        args = tuple(arg if fingerprint(arg) else repr(arg) for arg in error.args)
        state = {name: value for name, value in vars(error).items() if fingerprint(value)}
        return dump_result(Reduced(bare_exception, type(error), args, state))
    except Exception:
        return None


def report(
    error: BaseException, results: bytes | None = None, in_initializer: bool = False
) -> Outcome:
    import traceback

    where = f"{os.uname().nodename}, under {sys.executable}"
    if type(error) is ModuleNotFoundError and error.args == (f"No module named {error.name!r}",):
        error.msg += f" on {where}"  # the script may well have it
        error.args = (error.msg,)
    try:
        message = str(error).strip().partition("\n")[0][:500]
    except Exception:
        message = ""
    summary = type(error).__name__ + (f": {message}" if message else "")
    summary = summary.encode(errors="backslashreplace").decode()

    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    rank = os.environ.get("SORTIE_RANK")
    place = f"in rank {rank} on" if rank else "on"
    text = "".join(traceback.format_exception(type(error), error, frames))
    text += f"(raised {place} {where})\n"

    raised = Raised(pickle_exception(error), summary, text, in_initializer, results)
    return [pickle.dumps(tuple(raised), PROTOCOL)], summary


def traceback_in(data: bytes) -> str:
    return Raised(*pickle.loads(data)).traceback
