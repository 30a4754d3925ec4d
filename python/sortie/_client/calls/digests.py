"""Makes the digests by which another run of the script recognizes a call."""

from __future__ import annotations

import concurrent.futures
import functools
import os
from typing import TYPE_CHECKING, Any

from ..._node.large import digest
from ..._node.pickling import fingerprint
from ..._pickle.functions import Functions
from ..._pickle.pickled_function import PickledFunction
from ..future import Future, failure_of
from ..job.job import Job
from ..options import Options
from .puts import Put

if TYPE_CHECKING:
    from ..._pickle.digest.calls import CallDigest, Digests

# Hashing this many objects takes some hundredths of a second.
_PROMPTLY_HASHED_OBJECTS = 20_000


class CallDigests:
    """The caller holds `Calls.lock`. What hashes is imported only when it is needed."""

    def __init__(self, job: Job, functions: Functions) -> None:
        #: Whether the cluster is behind ssh, where the script cannot see the tasks' files.
        self.is_remote = False
        self._job = job
        self._functions = functions
        self._digests: Digests | None = None
        #: An initializer with its arguments that is still to be hashed, and its fingerprint.
        self._initializer: tuple[object, str] | None = None

    def set_initializer(self, initializer: object, args: tuple[Any, ...]) -> None:
        """Hashes the initializer as it is sent. Very many objects wait until a call needs them."""
        from ..._pickle.digest.walk import TooLargeError

        try:
            self.start().set_initializer((initializer, args), _PROMPTLY_HASHED_OBJECTS)
        except TooLargeError:
            self._initializer = (initializer, args), _fingerprint((initializer, args))

    def start(self) -> Digests:
        if self._digests is None:
            from ..._pickle.digest.calls import Digests

            mark = functools.partial(_mark_future, self._job)
            self._digests = Digests(self._functions.state, self._functions.bundles.modules, mark)
        if self._initializer:
            initializer, before = self._initializer
            is_same = _fingerprint(initializer) == before
            # If it has changed, nothing tells any more what the runners got, so no call matches.
            self._digests.set_initializer(initializer if is_same else os.urandom(16))
            self._initializer = None
        return self._digests

    def pickled(self, function: object) -> PickledFunction:
        """Pickles a function, and hashes it as it is at the same moment."""
        pickled = self._functions.pickled(function)
        state = self._functions.state
        state.current()
        if pickled.walk is None or pickled.walked_state != state.number:
            pickled.walk, pickled.walked_state = self.start().of_function(function), state.number
        return pickled

    def of_call(
        self, options: Options, function: PickledFunction, args: Any, kwargs: dict[str, Any]
    ) -> CallDigest:
        """The function must have come from `pickled`."""
        place = None if self.is_remote else (options.directory(), options.flags.get("creates", ()))
        return self.start().of_call(function.walk, args, kwargs, place)


def _fingerprint(value: object) -> str:
    """Is quicker than a walk, but can be compared only within this process."""
    return digest([fingerprint(value, inherits=True) or os.urandom(16)])


def mark_of_value(job: Job, value: object) -> object:
    """Returns a short stand-in for a large value: its digest, and the files that it may name."""
    from ..._pickle.digest.mentions import MOST_PATHS
    from ..._pickle.digest.walk import Walk

    walk = Walk(functools.partial(_mark_future, job))
    walk.add("", value)
    texts = walk.mentions.texts
    return [hashed for _, hashed in walk.parts], sorted(texts) if len(texts) <= MOST_PATHS else []


def _mark_future(job: Job, future: concurrent.futures.Future[Any]) -> object:
    """Without resume, the job's futures count alike, as the server knows which tasks have run."""
    if isinstance(future, Put) and future._job is job:
        if future.part is None:
            return (future.new_copy(),)
        future.mark = future.mark or mark_of_value(job, future.new_copy())
        return future.mark, future.referred
    if isinstance(future, Future) and future._job is job:
        return future._call.key if future._call else ()
    # One that has no value yet may have one by the time that the call is pickled.
    return (future.result(),) if future.done() and not failure_of(future) else os.urandom(16)
