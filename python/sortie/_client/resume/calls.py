"""Finds the call of an earlier run that a new call matches, and saves this run's results."""

from __future__ import annotations

import collections
import concurrent.futures
import functools
import os
import sys
from typing import Any, Callable, Iterable, Sequence

from ..._pickle.digest.calls import CallDigest, joined
from ..._pickle.pickled_function import PickledFunction
from ..calls.calls import Calls
from ..calls.commands import prepare_command
from ..future import Future
from ..job.bridge import Header
from ..job.job import Job
from ..job.outbox import Step
from ..options import Options, OptionSets
from ..parts import Unchanged
from . import files, keys, named
from .decisions import Call, Decisions
from .earlier_jobs import EarlierJobs
from .history import SHELL, EarlierJob, Function, History
from .log import Log
from .reasons import Reasons

_INDEX = "SORTIE_INDEX"
# A service that waits for an earlier run's call looks this often whether the executor has ended.
_POLL_SECONDS = 0.1
_CHANGED_FILES = "a file that they read or create differs"


class ResumedCalls(Calls):
    """The calls of an executor with `resume=True`. It is also its job's `Observer`."""

    hashes_all = True

    def __init__(self, job: Job, name: str, python: str, option_sets: OptionSets) -> None:
        """Must be made before the job, so that a second script with this name makes no job."""
        super().__init__(job)
        place = job.connection.request("resume").result()
        #: The cluster's address if it is behind ssh, where the script cannot see the tasks' files.
        self._remote: str = place.get("address", "")
        self.digests.is_remote = bool(self._remote)
        self._option_sets = option_sets
        self._python = [("the executor's python", python)] if python else []
        self._log = Log(place["folder"], name)
        try:
            self._history = History(self._log)
        except BaseException:
            self._log.close()
            raise
        self._reasons = Reasons(self._history)
        self._decisions = Decisions(
            job.intake,
            functools.partial(self.prepare, option_sets.default),
            functools.partial(self._reasons.say, reason=_CHANGED_FILES),
        )
        self.fingerprint = "resume-" + os.urandom(16).hex()
        self._counts: collections.Counter[str] = collections.Counter()
        self._functions: dict[tuple[object, ...], Function] = {}
        self._option_keys: dict[int, list[tuple[str, str]]] = {}
        #: For each path that a call of this run creates, that call.
        self._created: dict[str, Call] = {}
        self._earlier_jobs = EarlierJobs(job.connection, self._history)
        self._obstacles: set[str] = set()
        self._is_closing = False
        job.observe(self)

    def start(self, job_id: int) -> None:
        """Takes up what the earlier runs have left on the cluster."""
        with self.lock:
            self.digests.start()
        self._history.start_job(EarlierJob(job_id, self.fingerprint, os.getcwd()))
        self._earlier_jobs.take_up()

    def submit(
        self,
        options: Options,
        function: Any,
        args: Any,
        kwargs: dict[str, Any],
        mode: int = 0,
        unchanged: Unchanged | None = None,
    ) -> Future[Any]:
        self._key_of(options)
        future: Future[Any] = Future(self.job)
        try:
            with self.lock:
                if type(function) is not PickledFunction:
                    function = self.digests.pickled(function)
                digest = self.digests.of_call(options, function, args, kwargs)
        except Exception as error:
            self.job.intake.check_open()
            future.set_exception(error)
            return future
        rest = function, args, kwargs, mode, unchanged
        return self._submit(
            options, function.walk.name, digest, future, lambda chosen: self.prepare(chosen, *rest)
        )

    def submit_command(self, options: Options, command: str | Sequence[Any]) -> Future[Any]:
        future, data = prepare_command(self.job, options, command)
        directory = None if self._remote else options.directory()
        digest = keys.of_command(os.fsdecode(data), directory, options.flags.get("creates", ()))
        return self._submit(
            options, SHELL, digest, future, lambda chosen: (future, chosen.commands, data)
        )

    def _key_of(self, options: Options) -> list[tuple[str, str]]:
        """A change of the script's directory or variables gives it other options."""
        if options.number not in self._option_keys:
            self._option_keys[options.number] = keys.of_options(options, self._remote)
        return self._option_keys[options.number]

    def _submit(
        self,
        options: Options,
        name: str,
        digest: CallDigest,
        future: Future[Any],
        prepare: Callable[[Options], tuple[Future[Any], Step | None, bytes]],
    ) -> Future[Any]:
        parts = (*digest.function, *self._python, *self._key_of(options))
        inputs = [each._call for each in digest.futures if getattr(each, "_job", None) is self.job]
        with self.lock:
            function = self._functions.get(parts)
            if function is None:
                function = self._functions[parts] = Function(joined(parts), name, parts)
            whole = joined([(function.digest, digest.arguments)])
            call = Call(
                f"{whole}.{self._counts[whole]}", function, [*filter(None, inputs)], digest.classes
            )
            self._counts[whole] += 1
            self._note_files(call, options, digest)
            if self._can_match(options, call, digest):
                self._match(call)
        if self._has_outdated_results(call):
            forced = self._option_sets.extend(options, {"force": True})
            options = self._option_sets.with_current_environment(forced)
        # Only a task of this job has an address, so a service is never held.
        while options.service and call.must_wait():
            self.job.intake.check_open()
            concurrent.futures.wait([self.job.ended], _POLL_SECONDS)
        return self._decisions.submit(call, future, functools.partial(prepare, options))

    def _note_files(self, call: Call, options: Options, digest: CallDigest) -> None:
        reads, creates = options.flags.get("reads", ()), options.flags.get("creates", ())
        if reads or creates:
            absolute = functools.partial(os.path.join, options.directory())
            call.reads = [os.path.normpath(absolute(each)) for each in reads]
            call.creates = [os.path.normpath(absolute(each)) for each in creates]
            call.stamp = files.stamp(each for each in call.reads if each not in self._created)
            # The others may not have been made yet, so they count by the calls that make them.
            call.inputs += [self._created[each] for each in call.reads if each in self._created]
            self._created.update(dict.fromkeys(call.creates, call))
        if digest.paths:
            call.named = named.find(digest.paths, options.directory(), self._created)

    def _has_outdated_results(self, call: Call) -> bool:
        """A worker knows less about a call than the script does, and might skip such a call."""
        if self._remote or not call.creates:
            return False
        makers = filter(None, map(self._history.makers.get, call.creates))
        earlier = call.earlier.run if call.earlier else None
        has_same_inputs = earlier and list(earlier.inputs) == call.input_ids()
        return any(maker is not earlier or not has_same_inputs for maker in makers)

    def _can_match(self, options: Options, call: Call, digest: CallDigest) -> bool:
        obstacle = _obstacle(digest)
        if obstacle:
            if obstacle not in self._obstacles:
                self._obstacles.add(obstacle)
                name = call.function.name
                print(
                    f"sortie: warning: calls of {name} cannot be resumed, because {obstacle}",
                    file=sys.stderr,
                )
            return False
        has_unseen_files = self._remote and (call.reads or call.creates)
        always_runs = options.service or options.stream or "force" in options.flags
        return not (always_runs or has_unseen_files)

    def _match(self, call: Call) -> None:
        task = self._history.tasks.get(call.key)
        if task:
            task.is_claimed = True
            self._reasons.note_match(task)
            edited = self._history.edited_input(task.run)
            if edited:
                self._reasons.say(call.function, f"the file {os.path.relpath(edited)} has changed")
            elif task.run.stamp != call.stamp:
                self._reasons.say(call.function, _CHANGED_FILES)
            else:
                call.earlier = task
                return
            self._earlier_jobs.end([task])
            return
        replaced = self._reasons.note_miss(call.function)
        if replaced and replaced.is_edited_into(call.function):
            # Its calls would only keep the new calls waiting for cores.
            self._earlier_jobs.end_unmatched(replaced)

    def has_held_calls(self) -> bool:
        """Whether some calls are in neither this job nor an earlier one, but only in the script."""
        return not all(future.running() for future in self._decisions.held())

    # The rest is the job's observer.

    def before_sending(self, futures: list[Future[Any]]) -> None:
        calls = [(each._ordinal, each._call) for each in futures if each._call]
        self._history.note_sent([(ordinal, call.run, call.function) for ordinal, call in calls])

    def before_settling(self, header: Header, body: bytes) -> None:
        ended = self._history.note_outcomes(header, body)
        if header.get("is_last"):
            ended += self._history.give_up(header["earlier"])
        if header.get("earlier"):
            self._decisions.note_ended(ended)

    def before_canceling(self, futures: Iterable[Future[Any]] | None, unstarted: bool) -> None:
        chosen = self._decisions.held() if futures is None else futures
        self._earlier_jobs.end(self._decisions.cancel(chosen, unstarted))

    def before_closing(self) -> None:
        """Ends what no call needs of the earlier jobs, unless the script has failed on its way."""
        has_failed = sys.exc_info()[1] or (not hasattr(sys, "ps1") and hasattr(sys, "last_value"))
        if self._is_closing:
            return
        self._is_closing = True
        self._reasons.finish()
        if not has_failed:
            self._earlier_jobs.leave(self._decisions.is_needed)

    def after_end(self) -> None:
        self._log.close()


def _obstacle(digest: CallDigest) -> str:
    """Says why a call can never match, if that is so."""
    if _INDEX in digest.words:
        return f"they use {_INDEX}, which differs in a resumed run; pass a number instead"
    if digest.unseen_module:
        return (
            f"the script cannot find their module {digest.unseen_module!r} to see whether it has "
            "been edited; add its folder to sys.path in the script"
        )
    return ""
