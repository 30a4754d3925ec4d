"""A RHAPSODY back end that runs tasks which were written for the Dragon back end."""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
from subprocess import CompletedProcess
from typing import Any, Callable, Generator, Mapping

from .. import Executor, Future, TaskError
from ._tasks import Launch, Task

try:
    from rhapsody.api.errors import TaskExecutionError
    from rhapsody.backends.base import BaseBackend
    from rhapsody.backends.constants import StateMapper
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"{error}; sortie.rhapsody needs: pip install 'sortie-hpc[rhapsody]'", name=error.name
    ) from None

__all__ = ["SortieExecutionBackend"]


class SortieExecutionBackend(BaseBackend):
    """Runs a session's tasks as one sortie job.

    Args:
        batch_kwargs: Ignored, because they only size Dragon's own services.
        name: The name by which a task's `backend` chooses this back end.
        **cluster: Arguments of `sortie.Executor`, such as `dir`, `site` and `local_cpus`.
    """

    def __init__(
        self, batch_kwargs: Mapping[str, Any] | None = None, name: str = "sortie", **cluster: Any
    ) -> None:
        super().__init__(name=name)
        StateMapper.register_backend_tasks_states_with_defaults(backend=self)
        self._callback_func: Callable[[Task, str], object] = lambda task, state: None
        self._state = "INITIALIZED"
        self._open: dict[str, tuple[Task, Launch, Future[Any]]] = {}
        self._executor = Executor(**cluster)

    @classmethod
    async def create(cls, *args: Any, **kwargs: Any) -> SortieExecutionBackend:
        return cls(*args, **kwargs)

    def __await__(self) -> Generator[Any, None, SortieExecutionBackend]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> SortieExecutionBackend:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.shutdown()

    async def state(self) -> str:
        return self._state

    def get_task_states_map(self) -> Any:
        return StateMapper(backend=self)

    def task_state_cb(self, task: Task, state: str) -> None:
        self._callback_func(task, state)

    def build_task(self, task: Task) -> Launch:
        return Launch(task, self._work_dir)

    async def submit_tasks(self, tasks: list[Task]) -> None:
        """Submits tasks without waiting.

        A task with a bad description fails, and the rest go on.
        """
        if self._state == "SHUTDOWN":
            raise RuntimeError("cannot submit tasks after shutdown")
        self._state = "RUNNING"
        loop = asyncio.get_running_loop()
        for task in tasks:
            uid = task["uid"]
            try:
                if uid in self._open:
                    raise ValueError(f"another task with the uid {uid!r} has not ended yet")
                launch = self.build_task(task)
                future = launch.submit(self._executor)
            except Exception as error:
                task.update(exception=error, stdout="", stderr=str(error))
                self.task_state_cb(task, "FAILED")
                continue
            self._open[uid] = task, launch, future
            future.add_done_callback(functools.partial(self._hand_to_loop, loop, uid))
            self.task_state_cb(task, "RUNNING")

    async def cancel_task(self, uid: str) -> bool:
        """Ends a task, running or not. Returns False if it had ended already."""
        if uid not in self._open:
            return False
        future = self._open[uid][2]
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()
        await loop.run_in_executor(None, future.kill)
        future.add_done_callback(lambda _: loop.call_soon_threadsafe(ended.set))
        await ended.wait()
        self._deliver(uid, future)
        return future.cancelled()

    def wait(self, timeout: float | None = None) -> None:
        """Blocks until the tasks that were submitted so far have ended."""
        futures = {uid: future for uid, (_, _, future) in self._open.items()}
        left = concurrent.futures.wait(futures.values(), timeout).not_done
        if left:
            raise TimeoutError(f"{len(left)} of {len(futures)} tasks go on after {timeout} s")
        for uid, future in futures.items():
            self._deliver(uid, future)

    async def shutdown(self) -> None:
        """Cancels the tasks that have not ended, and releases the cluster."""
        self._state = "SHUTDOWN"
        futures = {uid: future for uid, (_, _, future) in self._open.items()}
        async with self._executor:  # this awaits the executor's end without blocking the loop
            if futures:
                self._executor.kill(wait=False)
        for uid, future in futures.items():
            self._deliver(uid, future)

    def _hand_to_loop(self, loop: asyncio.AbstractEventLoop, uid: str, future: Future[Any]) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(self._deliver, uid, future)

    def _deliver(self, uid: str, future: Future[Any]) -> None:
        """Writes an outcome into its task and reports it, unless that has been done already."""
        if uid not in self._open or self._open[uid][2] is not future:
            return
        task, launch, _ = self._open.pop(uid)
        task.update({"stdout": future.stdout, "stderr": future.stderr, **launch.stream_paths})
        if future.cancelled():
            self.task_state_cb(task, "CANCELED")
            return
        task.update(_outcome(uid, launch, future))
        self.task_state_cb(task, "DONE" if task["exception"] is None else "FAILED")


def _outcome(uid: str, launch: Launch, future: Future[Any]) -> dict[str, Any]:
    error = future.exception()
    if error is not None:
        code = error.exit_code if isinstance(error, TaskError) else 1
        # Raising one of these would stop the event loop, or asyncio's future would refuse it.
        if isinstance(error, StopIteration) or not isinstance(error, Exception):
            wrapped = TaskExecutionError(uid, f"its function raised {error!r}")
            wrapped.__cause__ = error
            error = wrapped
        return {"exception": error, "exit_code": code}
    value = future.result()
    if launch.function is not None:
        value = value[0] if launch.gives_list and value else value
        return {"exception": None, "exit_code": 0, "return_value": value}
    process: CompletedProcess[str] = value
    if process.returncode:
        path = launch.stream_paths.get("stderr")
        detail = f"its stderr is in {path}" if path else process.stderr
        error = TaskExecutionError(uid, detail, process.returncode)
    return {"exception": error, "exit_code": process.returncode}
