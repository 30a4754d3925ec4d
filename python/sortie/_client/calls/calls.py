"""Turns a call into a task."""

from __future__ import annotations

import functools
import os
import pickle
import threading
import weakref
from typing import Any, Sequence

from ..._node import payload
from ..._node.actors.futures import MethodFuture
from ..._node.handles import Handle
from ..._node.pickling import PROTOCOL, Pickler
from ..._pickle.functions import Functions
from ..._pickle.pickled_function import PickledFunction
from ..._pickle.repeated_draws import RepeatedDraws
from ..._pickle.script.call_pickler import CallPickler
from ..future import Future
from ..job.job import Job
from ..job.outbox import Step
from ..options import Options
from ..parts import Unchanged
from .arguments import ArgumentPacker, are_small
from .commands import prepare_command
from .deferred import DeferredCalls
from .digests import CallDigests, mark_of_value
from .inputs import reduce_future
from .part_store import PartStore
from .puts import Put, move_to_parts
from .steps import Steps


class Calls:
    """Pickles and submits the calls of one job."""

    #: Whether every call needs a digest, and not only those that create files.
    hashes_all = False

    def __init__(self, job: Job) -> None:
        self.job = job
        self.functions = Functions(functools.partial(reduce_future, job))
        self.repeated_draws = RepeatedDraws()
        self.digests = CallDigests(job, self.functions)
        #: Held while anything of the script is pickled. It is reentrant, because pickling may run
        #: code of the script that submits a call.
        self.lock = threading.RLock()
        self._forget_sent_values()
        _all_calls.add(self)
        job.results.on_refused_value = weakref.WeakMethod(self._forget_sent_values)

    def _forget_sent_values(self) -> None:
        """Makes later calls send their functions and large values, as if none had been sent.

        This is also called when the server has refused a value, since it may have room by then.
        """
        self._steps = Steps()
        self._packer = ArgumentPacker(PartStore(self.job), self.functions.new_pickler)

    def add_state(self, function: PickledFunction) -> None:
        """Gives a function the state that the script's modules have now."""
        with self.lock:
            function.set_state(self.functions.state.current(), self.functions.state.number)

    def submit(
        self,
        options: Options,
        function: Any,
        args: Any,
        kwargs: dict[str, Any],
        mode: int = 0,
        unchanged: Unchanged | None = None,
    ) -> Future[Any]:
        """Submits a call. If the call cannot be pickled, its future fails and nothing is raised.

        Args:
            function: A callable, or a `PickledFunction`.
            mode: The bits that _node/payload.py defines.
            unchanged: As for `PartStore.cut`.
        """
        future, step, data = self.prepare(options, function, args, kwargs, mode, unchanged)
        if step:
            self.job.intake.submit(future, step, data)
        else:
            self.job.intake.check_open()
        return future

    def put(self, value: object) -> Future[Any]:
        self.job.intake.check_open()
        future = Put(self.job, value)
        if self.hashes_all and future.part:  # later, the value would have to be fetched for that
            with self.lock:
                future.mark = mark_of_value(self.job, value)
        return future

    def submit_command(self, options: Options, command: str | Sequence[Any]) -> Future[Any]:
        future, data = prepare_command(self.job, options, command)
        self.job.intake.submit(future, options.commands, data)
        return future

    def prepare(
        self,
        options: Options,
        function: Any,
        args: Any,
        kwargs: dict[str, Any],
        mode: int,
        unchanged: Unchanged | None = None,
    ) -> tuple[Future[Any], Step | None, bytes]:
        """Returns the arguments for `Intake.submit`, or else a failed future and no step."""
        future: Future[Any] = Future(self.job)
        if options.service:
            future._service = True
        if options.ranks:
            mode |= payload.RANKS
        call = mode, args, kwargs
        try:
            with self.lock:
                if type(function) is not PickledFunction:
                    pickle_function = self.digests if options.creates else self.functions
                    function = pickle_function.pickled(function)
                step, data = self._pickle(future, options, function, call, unchanged)
                if options.creates:
                    future._digest = self.digests.of_call(options, function, args, kwargs).whole()
        except Exception as error:
            future._inputs, future._parts = (), None
            future.set_exception(error)
            return future, None, b""
        if future._inputs and any(isinstance(each, MethodFuture) for each in future._inputs):
            with self.lock:
                outbox = self.job.connection.outbox
                outbox.deferred = outbox.deferred or DeferredCalls(self.job, self.prepare)
        return future, step, data

    def _pickle(
        self,
        future: Future[Any],
        options: Options,
        function: PickledFunction,
        call: tuple[int, Any, dict[str, Any]],
        unchanged: Unchanged | None,
    ) -> tuple[Step, bytes]:
        mode, args, kwargs = call
        state = self.functions.state
        # A chunk of an adaptive map keeps the state that the modules had when the map began.
        keeps_state = mode & payload.TIMED
        if not keeps_state:
            modules = state.current()
            if modules is not function.state:
                function.set_state(modules, state.number)
        step = self._steps.find(options, function)
        values = (*args, *kwargs.values()) if kwargs else args
        if step and function.has_state and are_small(values):
            data, pickler = pickle.dumps(call, PROTOCOL), None
        else:
            if mode & payload.CHUNK:  # an object that all items share is in the first item too
                values = args[0] if mode & payload.STAR and not mode & payload.TIMED else ()
            not_in_step = [] if step and function.has_state else [function.state]
            not_in_step += [] if step else [function.body]
            head = [Pickler().pieces(each) for each in not_in_step]
            data, pickler = self._packer.pack(
                future, head, call, values, function.inputs, unchanged
            )
            # The arguments may use a module that no call has used before, which adds to the state.
            if not keeps_state and state.has_grown() and state.current() is not function.state:
                return self._pickle(future, options, function, call, unchanged)
            if future._inputs:
                data = move_to_parts(future, data)
        if pickler or function.has_extras or state.generators:
            self._note_extras(future, options, [function, pickler] if pickler else [function])
        return step or options.calls, data

    def _note_extras(
        self, future: Future[Any], options: Options, sources: list[PickledFunction | CallPickler]
    ) -> None:
        """Acts on the random generators, proxies, handles and classes that pickling has met."""
        if self.functions.state.generators:
            self.repeated_draws.note(self.functions.state.generators, shared=options.ranks)
        for source in sources:
            for each in source.held:
                if not isinstance(each, Handle):
                    self.job.hold([each])
                elif not any(each is known for known in future._handles):
                    future._handles = [*future._handles, each]
                    each._passed_to(future)
            if source.generators:
                self.repeated_draws.note(source.generators, shared=options.ranks)
            if source.classes:
                future._classes = tuple(dict.fromkeys([*future._classes, *source.classes]))


def _renew_locks() -> None:
    """Replaces the locks in a forked child, where the thread that held a lock does not exist."""
    for calls in _all_calls:
        calls.lock = threading.RLock()


_all_calls: weakref.WeakSet[Calls] = weakref.WeakSet()
os.register_at_fork(after_in_child=_renew_locks)
