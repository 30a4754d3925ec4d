"""Starts an executor's actors, and stops them when the executor shuts down."""

from __future__ import annotations

import atexit
import concurrent.futures
import functools
import os
import pickle
import queue
import sys
from typing import Any, Iterable

from ..._node import pickling, sockets
from ..._node.actors import caller, lifecycle, messages
from ..._node.actors.connection import Target
from ..._node.actors.handle import Actor
from ..._node.reducers import Reduced
from ..calls.calls import Calls
from ..future import Future, failure_of
from ..job.connection import start_thread
from ..job.job import finish_jobs
from ..job.sockets import address_of
from ..options import Options, OptionSets
from . import classes
from .caller import ScriptCaller

# How often a shutdown looks whether the work that may use the actors has ended.
_POLL_SECONDS = 0.01
_LONGEST_POLL_SECONDS = 0.25

#: The executors' actors, by the tokens of the actors that have not ended.
_by_token: dict[bytes, Actors] = {}
#: The callers of the executors whose shutdown has yet to look for failures.
_unchecked: set[ScriptCaller] = set()


class Actors:
    """The actors of one job."""

    def __init__(self, calls: Calls, option_sets: OptionSets) -> None:
        self._calls = calls
        self._job = job = calls.job
        self._option_sets = option_sets
        self._caller = ScriptCaller(calls)
        #: The future of each actor's task, until that has ended.
        self._tasks: dict[Target, Future[Any]] = {}
        # While this is expected, the server is not told that the job has all its tasks. It would
        # then stop the actors as soon as no other task runs, whatever their methods are doing.
        self._placeholder: Future[None] = Future(job)
        self._placeholder._service = True
        job.intake.expect(self._placeholder)
        _unchecked.add(self._caller)
        # The garbage collector may close the job, and could not safely set an Event.
        self._closed: queue.SimpleQueue[object] = queue.SimpleQueue()
        job.on_close.append(functools.partial(self._closed.put, None))
        job.ended.add_done_callback(self._closed.put)
        start_thread("actors", self._close)

    def start(
        self, options: Options, cls: type, args: Any, kwargs: dict[str, Any], owner: object
    ) -> Actor:
        classes.check_options(options)
        methods, checkpoint = classes.methods_of(cls), classes.checkpoint_of(cls, options)
        options = self._option_sets.extend(options, {"service": True, "checkpoint": checkpoint})
        token = os.urandom(16)
        # The worker gives the call one more input than it has, which is the saved state.
        saved = Reduced(pickling.input_value, -1)
        future = self._calls.submit(
            self._option_sets.for_kind(options, "actor"),
            lifecycle.serve,
            (token, cls, args, kwargs, classes.signal_of(checkpoint), saved),
            {},
        )
        try:
            target = Target(address_of(self._job, future), token, cls.__name__)
        except RuntimeError as error:
            raise failure_of(future) or error from None
        self._tasks[target] = future
        self._caller.connection_to(target).task = future
        caller.owners[token], _by_token[token] = self._caller, self
        future.add_done_callback(lambda _: self._forget(target))
        return Actor(target, methods, owner=owner)

    def _forget(self, target: Target) -> None:
        self._tasks.pop(target, None)
        _by_token.pop(target.token, None)

    def has_live(self) -> bool:
        return bool(self._tasks)

    def stop(self, target: Target, force: bool) -> None:
        future = self._tasks.get(target)
        if future is None:
            return
        if force:
            future.kill()
            concurrent.futures.wait([future])
            return
        self._job.connection.flush()
        users = [each for each in self._unfinished() if _takes(each, target)]
        concurrent.futures.wait(users)
        self._caller.connection_to(target).finish()
        self._await_quiet([target])
        if self._ask(target, messages.STOP) is None:  # it is not running
            future.kill()
        concurrent.futures.wait([future])
        self._caller.connection_to(target).end("has been stopped")

    def _unfinished(self) -> list[Future[Any]]:
        """Lists the tasks that end by themselves. A stream may wait for an actor to read it."""
        futures = self._job.connection.pending.copy().values()
        return [each for each in futures if not each._service and not each._is_stream]

    def _close(self) -> None:
        """Lets the actors end once the executor has shut down and nothing can call them."""
        self._closed.get()
        try:
            self._await_other_work()
            self._await_quiet(list(self._tasks))
            # An actor that is merely ended by the server would save its state for nothing.
            asked = [
                future
                for target, future in list(self._tasks.items())
                if self._ask(target, messages.STOP)
            ]
            concurrent.futures.wait(asked)
            for connection in list(self._caller.connections.values()):
                connection.end("has ended with its executor")
        finally:
            self._job.intake.deliver(self._placeholder, None)
        concurrent.futures.wait([self._job.ended])
        self._caller.forget_executor()
        if self._job.is_aborted:
            _unchecked.discard(self._caller)

    def _await_other_work(self) -> None:
        pause = _POLL_SECONDS
        while not self._job.ended.done():
            has_maps = self._job.intake.has_open_maps()
            self._job.connection.flush()
            if not has_maps and not self._unfinished():
                break
            concurrent.futures.wait([self._job.ended], pause)
            pause = min(pause * 1.25, _LONGEST_POLL_SECONDS)
        self._caller.finish()

    def _await_quiet(self, targets: Iterable[Target]) -> None:
        """Waits until the calls that some actors have made to others have been answered.

        An actor may get new work just after it was asked. So all must be idle in two rounds in a
        row, and have made no call in between.
        """
        before, pause = 0, _POLL_SECONDS
        while True:
            answers = [self._ask(target, messages.PROGRESS) for target in targets]
            made = sum(answer.made for answer in answers if answer)
            if any(answer.has_unanswered for answer in answers if answer):
                concurrent.futures.wait([self._job.ended], pause)
                pause = min(pause * 1.25, _LONGEST_POLL_SECONDS)
            elif made == before:
                return
            before = made

    def _ask(self, target: Target, kind: int) -> messages.Progress | None:
        """Returns None if the actor is not running, and need not be waited for."""
        # An actor that waits for its next block may have saved unanswered calls, or a failure.
        task = self._caller.connection_to(target).task
        wait = kind == messages.PROGRESS and task is not None and task.running()
        while True:
            try:
                with sockets.connect(target.address, wait=wait) as channel:
                    channel.send(kind, 0, target.token)
                    progress = messages.Progress(*pickle.loads(channel.receive()[2]))
            except sockets.Closed:
                concurrent.futures.wait([self._job.ended], _POLL_SECONDS)
                continue
            except (sockets.Gone, sockets.NotRunning):
                return None
            if progress.unseen_failure:
                call = f"a call by the actor {target.name}"
                self._caller.failures.add_text(call, progress.unseen_failure)
            return progress

    def raise_unseen(self, raised: BaseException | None) -> None:
        """After the job's end, raises an error if a method or an actor has failed unseen.

        `raised` is an exception that is on its way already, and that this must not replace.
        """
        if not self._job.ended.done():  # a done callback has shut the executor down
            return
        if self._caller not in _unchecked:
            return
        _unchecked.discard(self._caller)
        error = self._caller.unseen_failure()
        if error is None or self._job.is_aborted:
            return
        if raised is None:
            raise error
        print(f"sortie: {error}", file=sys.stderr)


def _takes(future: Future[Any], target: Target) -> bool:
    return any(each._address == target.address for each in future._handles)


def stop(actor: Actor, force: bool) -> None:
    if not isinstance(actor, Actor):
        raise TypeError(f"sortie.stop takes an actor, not {type(actor).__name__}")
    target = actor._target
    if target.token not in caller.owners:
        raise RuntimeError("only the process whose executor has made an actor can stop it")
    if force:
        connection = caller.owners[target.token].connection_to(target)
        connection.end("was stopped by force", is_expected=True)
    actors = _by_token.get(target.token)
    if actors:
        actors.stop(target, force)


@atexit.register
def _check_at_exit() -> None:
    """Does what `raise_unseen` does, for the executors that nothing has waited for."""
    finish_jobs()
    while _unchecked:
        caller.fail_at_exit(_unchecked.pop().unseen_failure())


def _leave_to_parent() -> None:
    _by_token.clear()
    _unchecked.clear()


os.register_at_fork(after_in_child=_leave_to_parent)
