"""Makes Dask send the generators of `random` and `numpy.random` by name, as an executor does.

Dask pickles its own graphs. After `from random import random`, each task would get a copy of the
script's generator, and draw the same number.
"""

from __future__ import annotations

import copyreg
import importlib
import random
import sys
from typing import Any

from .._node.imports import after_import
from .._node.pickling import PROTOCOL
from .._node.reducers import Reduced
from .._pickle.owners import owner_of_state


def send_by_name() -> None:
    copyreg.pickle(random.Random, _reduce)
    after_import("numpy.random", _add_numpy)


def _add_numpy(module: str) -> None:
    copyreg.pickle(sys.modules[module].RandomState, _reduce)
    copyreg.pickle(sys.modules[module].Generator, _reduce)


def _reduce(generator: Any) -> Any:
    owner = owner_of_state(generator)
    # The script's own pickles and copies also come here, and they must hold the generator's state.
    caller = sys._getframe(1).f_globals["__name__"].partition(".")[0]
    if owner is None or caller not in ("dask", "distributed", "cloudpickle"):
        return generator.__reduce_ex__(PROTOCOL)
    return getattr, (Reduced(importlib.import_module, owner[0]), owner[1])
