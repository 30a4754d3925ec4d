from __future__ import annotations

import asyncio
from typing import Any, Callable, Sequence

from dragon.native.machine import Node
from rhapsody.api import ComputeTask, Session
from rhapsody.backends import DragonExecutionBackend

from . import Driver

# Each manager of results is one more process that busy-waits, so use only one.
SETTINGS = {"task_logs": False, "disable_telem": True, "results_ddict_managers_per_pool": 1}


class Dragon(Driver):
    def __init__(self, slots: int) -> None:
        # Dragon takes every second CPU for a hyperthread, and starts a worker for each of the rest.
        Node.num_cpus = 2 * slots

        async def open_session() -> Any:
            return Session([await DragonExecutionBackend(batch_kwargs=SETTINGS)])

        self.loop = asyncio.new_event_loop()
        self.session = self.loop.run_until_complete(open_session())

    def calls(self, function: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
        async def run() -> list[Any]:
            tasks = [ComputeTask(function=function, args=(value,)) for value in values]
            await asyncio.gather(*await self.session.submit_tasks(tasks))
            return [task["return_value"] for task in tasks]

        return self.loop.run_until_complete(run())


start = Dragon
