"""The call that an actor's task runs. internal/worker/service/actor.go is its worker's side."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import signal
import time
from typing import Any, Sequence

from .. import handles, script, sockets
from ..exceptions import ActorError
from ..pickling import PROTOCOL
from . import messages, shutdown
from .actor_caller import ActorCaller
from .caller import call_through
from .inbox import Inbox, Saved
from .messages import Sender
from .methods import Methods

# A signal that another thread has received does not wake the main thread, so that looks this often.
_POLL_SECONDS = 0.25
# An actor that must save goes on for a while for other actors that must save too. They may be in
# the middle of a method that needs its reply. It also waits for its own done callbacks, which
# cannot be saved. This takes at most half of the time that is left.
_MOST_FOR_ACTORS = 60.0
_MOST_FOR_ACTORS_AT_SIGTERM = 2.0


def serve(
    token: bytes,
    cls: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    checkpoint: int,
    saved: Any,
) -> object:
    """Runs the actor until it is stopped, or until it must save. Then it returns its state.

    `checkpoint` is the signal that comes before the walltime, or 0 if the class cannot save.
    `saved` is what the attempt before returned.
    """
    restores = os.environ["SORTIE_ACTOR_RESTORES"] == "true"
    if restores and type(saved) is not list:
        raise ActorError("the actor's saved state cannot be read from the cluster's directory")
    state, callers, attempts, own_calls = saved if restores else (None, {}, {}, None)
    script.keep_changes()
    caller = ActorCaller(token)
    call_through(caller)
    if own_calls:
        caller.restore(own_calls)
    methods = Methods(cls(*args, **kwargs), attempts)
    # This runs once the state has been pickled, which freeing the object might otherwise change.
    handles.at_end.append(lambda _: shutdown.release(methods.drop_object))
    if restores:
        methods.call("restore_state", state)
        saved.clear()  # or the state would stay in memory beside what was made of it
    del state, own_calls
    server = _Server(token, callers, methods, caller)
    server.run(checkpoint)
    callers = server.inbox.save()
    if server.is_stopped:
        shutdown.finish_work(cls.__name__)
        with open(os.environ["SORTIE_ACTOR_STOPPED"], "w"):
            return None
    caller.give_up_callbacks()
    return [methods.call("save_state"), callers, methods.attempts, caller.save()]


class _Server:
    """Runs calls, until the script or a signal says otherwise."""

    def __init__(self, token: bytes, callers: Saved, methods: Methods, caller: ActorCaller) -> None:
        self.inbox = Inbox(token, callers, methods.run, self._obey)
        self._caller = caller
        caller.announce = self.inbox.announce
        self._pid = os.getpid()
        self.is_stopped = False
        self._save_by = math.inf
        #: The callers that will be ended by this moment must save too.
        self._ending_by = -math.inf

    def run(self, checkpoint: int) -> None:
        for number in {checkpoint, signal.SIGTERM} if checkpoint else ():
            signal.signal(number, self._note_signal)
        inbox = self.inbox
        with sockets.listen() as listener:
            with contextlib.suppress(FileNotFoundError):
                os.remove(os.environ["SORTIE_ACTOR_STARTING"])
            inbox.accept_from(listener)
            while not self.is_stopped and not inbox.only_actors:
                inbox.work(_POLL_SECONDS)
            while not self.is_stopped and self._should_put_off_saving():
                inbox.work(_POLL_SECONDS)

    def _should_put_off_saving(self) -> bool:
        has_reason = self.inbox.has_actor_ending_by(self._ending_by) or bool(self._caller.callbacks)
        return has_reason and time.monotonic() < self._save_by

    def _note_signal(self, number: int, _: object) -> None:
        if os.getpid() != self._pid:  # a child that a method has forked takes the signal as usual
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
            return
        deadline, most = messages.deadline(), _MOST_FOR_ACTORS
        if number == signal.SIGTERM:  # the whole cluster may be stopping
            self._ending_by, most = math.inf, _MOST_FOR_ACTORS_AT_SIGTERM
        elif deadline < math.inf:
            self._ending_by = deadline + _MOST_FOR_ACTORS
        seconds = min((deadline - time.time()) / 2, most)
        self._save_by = min(self._save_by, time.monotonic() + seconds)
        self.inbox.only_actors = True
        self.inbox.wake()

    def _obey(self, kind: int, sender: Sender) -> None:
        if kind == messages.STOP:
            self.is_stopped = True
        sender.send(messages.VALUE, 0, pickle.dumps(tuple(self._caller.progress()), PROTOCOL))
