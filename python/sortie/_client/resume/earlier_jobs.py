"""Takes up the tasks that a script's earlier runs have left on the cluster."""

from __future__ import annotations

import collections
from typing import Callable, Iterable

from ..job.connection import Connection
from .history import Function, History, Task
from .keys import ACTOR


class EarlierJobs:
    def __init__(self, connection: Connection, history: History) -> None:
        self._connection = connection
        self._history = history
        #: The tasks of the earlier jobs that were still there, by the job's id.
        self._by_job: dict[int, list[Task]] = {}
        self._by_function: dict[str, list[Task]] = {}

    def take_up(self) -> None:
        request = self._connection.request
        for job, tasks in self._history.unfinished().items():
            ordinals = [each.ordinal for each in tasks]
            reply = request(
                "claim", earlier=job.id, fingerprint=job.fingerprint, ordinals=ordinals
            ).result()
            if reply.get("job"):
                coming = set(reply.get("ordinals", ()))
                self._by_job[job.id] = [each for each in tasks if each.ordinal in coming]
                self._history.expect(self._by_job[job.id])
                for task in self._by_job[job.id]:
                    self._by_function.setdefault(task.run.function, []).append(task)
                request("follow", earlier=job.id).result()
                # No call of this run can reach such an actor, which may hold what a new one needs.
                self.end(filter(self._is_actor, self._by_job[job.id]))

    def _is_actor(self, task: Task) -> bool:
        return any(part[0] == ACTOR for part in self._history.functions[task.run.function].parts)

    def end(self, tasks: Iterable[Task]) -> None:
        by_job = collections.defaultdict(list)
        for task in tasks:
            if task.is_running:
                by_job[task.job.id].append(task.ordinal)
        for job, ordinals in by_job.items():
            self._connection.tell("end", earlier=job, ordinals=ordinals)

    def end_unmatched(self, function: Function) -> None:
        tasks = self._by_function.pop(function.digest, [])
        self.end(each for each in tasks if not each.is_claimed)

    def leave(self, is_needed: Callable[[Task], bool]) -> None:
        """Ends the tasks that are not needed now, and their jobs when the executor has ended."""
        for job, tasks in self._by_job.items():
            self.end(each for each in tasks if not is_needed(each))
            self._connection.tell("end_at_close", earlier=job)
