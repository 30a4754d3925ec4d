from __future__ import annotations

from typing import Any, Callable, Sequence

import ray

from .. import tasks
from . import Driver


class Ray(Driver):
    def __init__(self, slots: int) -> None:
        ray.init(
            address="local",
            num_cpus=slots,
            include_dashboard=False,
            log_to_driver=False,
            _node_ip_address="127.0.0.1",
            _temp_dir="/dev/shm/ray",  # its sockets need a short path
        )
        self.remotes: dict[object, Any] = {}

    def calls(self, function: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
        if function not in self.remotes:
            self.remotes[function] = ray.remote(enable_task_events=False)(function)
        return list(ray.get([self.remotes[function].remote(value) for value in values]))

    def start_counter(self) -> Callable[[int], list[int]]:
        counter = ray.remote(enable_task_events=False)(tasks.Counter).remote()
        return lambda count: ray.get([counter.increment.remote() for _ in range(count)])


start = Ray
