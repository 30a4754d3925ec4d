from __future__ import annotations

from typing import Any, Callable, Sequence

import parsl
from parsl.providers import LocalProvider

from . import Driver


class Parsl(Driver):
    def __init__(self, slots: int) -> None:
        executor = parsl.HighThroughputExecutor(
            provider=LocalProvider(init_blocks=1, min_blocks=1, max_blocks=1),
            address="127.0.0.1",  # without an address, Parsl asks an outside host for one
            max_workers_per_node=slots,
            prefetch_capacity=16,
            encrypted=False,
        )
        config = parsl.Config(
            [executor],
            strategy="none",
            strategy_period=0.2,  # the first block waits for this, which is 5 s by default
            usage_tracking=0,
            initialize_logging=False,
        )
        parsl.load(config)
        self.apps: dict[object, Any] = {}

    def calls(self, function: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
        if function not in self.apps:
            self.apps[function] = parsl.python_app(function)
        futures = [self.apps[function](value) for value in values]
        return [future.result() for future in futures]


start = Parsl
