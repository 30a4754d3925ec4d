"""Decides which calls share a step, so that their function is sent only once."""

from __future__ import annotations

from ..._node.large import INLINE_BYTES
from ..._pickle.pickled_function import PickledFunction
from ..job.outbox import Step
from ..options import Options

# How many steps are remembered. Each large step keeps a blob on the server meanwhile.
_KEPT_SMALL, _KEPT_LARGE = 1024, 32


class Steps:
    """The recent steps of one job, by their options and function."""

    def __init__(self) -> None:
        # The entry of a function that has been used only once is None.
        self._small: dict[tuple[int, object], Step | None] = {}
        self._large: dict[tuple[int, object], Step | None] = {}

    def find(self, options: Options, function: PickledFunction) -> Step | None:
        """Returns a step that holds the function, or None if the call must bring the function.

        The server keeps every step, so a small function gets a step only on its second use.
        """
        key = options.number, function.key
        step = self._small.get(key)
        if step or function.inputs or options.one_step:
            return step
        is_large = function.is_large or len(function.state) > INLINE_BYTES
        steps = self._large if is_large else self._small
        step = steps.get(key)
        if step is None:
            if function.is_large or key in steps:
                step = Step(options.number, function.for_step())
            if len(steps) >= (_KEPT_LARGE if is_large else _KEPT_SMALL):
                steps.clear()
            steps[key] = step
        return step
