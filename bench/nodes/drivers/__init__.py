"""A module for each runtime. Each has `start(hosts)`, which returns a `Driver`.

Each node has a counted resource of its own name, with which a call is tied to that node.
"""

from __future__ import annotations

import subprocess
from typing import Any, Callable

from .. import CPUS


class Driver:
    def submit(self, function: Callable[..., Any], *arguments: Any, on: str = "") -> Any:
        """Returns a future, which may be an argument in turn. `on` names the node, if any."""
        raise NotImplementedError

    def results(self, futures: list[Any]) -> list[Any]:
        raise NotImplementedError

    def share(self, value: Any) -> Any:
        """Does what the runtime's manual asks for a large argument of several calls."""
        raise NotImplementedError


def start_on(host: str, *words: object) -> None:
    """Starts a program that stays until the lab ends. Its output goes to a file."""
    srun = [] if host == "login" else ["srun", f"--nodelist={host}", f"--cpus-per-task={CPUS}"]
    with open(f"{host}.log", "a") as log:
        command = [*srun, *map(str, words)]
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
