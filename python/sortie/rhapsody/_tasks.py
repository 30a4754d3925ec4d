"""Turns a RHAPSODY task, with Dragon's process templates, into a call or command with options."""

from __future__ import annotations

import operator
import os
import re
import shlex
from typing import Any, Callable, Dict, Mapping, NamedTuple

from .. import Executor, Future

Task = Dict[str, Any]

# The last four keys ask Dragon for pipes and services. They are ignored, as output is always kept.
_TEMPLATE_KEYS = ("cwd", "env", "policy", "stdin", "stdout", "stderr", "options")
_PLACEHOLDER = re.compile(r"(?<!\$)\{index(:0[1-9][0-9]?d?)?\}")
# As under RHAPSODY's own back ends, shell text goes on past a command that fails.
_IGNORE_FAILURES = "set +e +o pipefail; "
_LAYOUT_FLAGS = ("ranks", "nodes", "ranks_per_node")


class _Group(NamedTuple):
    """The processes of one template."""

    size: int
    cwd: str | None
    env: dict[str, str]
    cpus: int
    gpus: int


class Launch:
    """How one task runs. A task with a bad description raises ValueError or TypeError."""

    def __init__(self, task: Task, work_dir: str) -> None:
        self.function: Callable[..., Any] | None = task.get("function")
        if self.function is None and not task.get("executable"):
            raise ValueError(f"task {task['uid']} has neither a function nor an executable")
        self._task = task
        self._keys: Mapping[str, Any] = task.get("task_backend_specific_kwargs") or {}
        self._groups = [_group(size, template, self._keys) for size, template in self._templates()]
        streams = ("stdout", "stderr") if task.get("capture_stdio") else ()
        stem = os.path.join(os.path.abspath(work_dir), task["uid"])
        self.stream_paths = {stream: f"{stem}.{stream}" for stream in streams}
        own = self._keys.get("sortie") or {}
        self._has_ranks = self._wants_ranks() or any(own.get(flag) for flag in _LAYOUT_FLAGS)
        #: Whether a call gives a value for each rank.
        self.gives_list = self._has_ranks and own.get("mpi") != "script"
        self._alike = all((g.cwd, g.env) == self._groups[0][1:3] for g in self._groups)

    def submit(self, executor: Executor) -> Future[Any]:
        view = executor.options(**self._flags()).options(**(self._keys.get("sortie") or {}))
        if self.function is None:
            return view.shell(self._command())
        function = self.function if self._alike else _in_groups(self.function, self._by_rank())
        args, kwargs = self._task.get("args") or (), self._task.get("kwargs") or {}
        return view.submit(function, *args, **kwargs)

    def _templates(self) -> list[tuple[int, Mapping[str, Any]]]:
        templates = self._keys.get("process_templates")
        if templates is None:
            size = self._keys.get("ranks", 1) if self._keys.get("type") == "mpi" else 1
            templates = [(size, self._keys.get("process_template") or {})]
        try:
            pairs = [(operator.index(size), {**template}) for size, template in templates]
        except (TypeError, ValueError):
            pairs = []
        if not pairs or min(size for size, _ in pairs) < 1:
            raise ValueError(
                f"process templates must be pairs of 1 or more ranks and a dict, not {templates!r}"
            )
        return list(pairs)

    def _wants_ranks(self) -> bool:
        if self._keys.get("process_templates") is not None or self._keys.get("type") == "mpi":
            return True
        # A template promises a function a process of its own, and a single rank provides that.
        return self.function is not None and self._keys.get("process_template") is not None

    def _flags(self) -> dict[str, Any]:
        first, *others = self._groups
        shared = {k: v for k, v in first.env.items() if all(g.env.get(k) == v for g in others)}
        per_rank = "_per_rank" if self._has_ranks else ""
        # Only a command's variables and directory can have placeholders, which must be escaped.
        literal: Callable[[str], str] = _literal if self.function is None else str
        return {
            "ranks": sum(group.size for group in self._groups) if self._wants_ranks() else None,
            "cpus" + per_rank: max(group.cpus for group in self._groups) or None,
            "gpus" + per_rank: max(group.gpus for group in self._groups) or None,
            "time": self._keys.get("timeout"),
            "env": {name: literal(value) for name, value in shared.items()} or None,
            "cwd": literal(first.cwd) if first.cwd and self._alike else None,
            **{stream: _literal(path) for stream, path in self.stream_paths.items()},
        }

    def _by_rank(self) -> list[tuple[str | None, dict[str, str]]]:
        return [(group.cwd, group.env) for group in self._groups for _ in range(group.size)]

    def _command(self) -> str:
        words = [self._task["executable"], *(self._task.get("arguments") or ())]
        words = [os.fsdecode(w) if isinstance(w, (bytes, os.PathLike)) else str(w) for w in words]
        command = " ".join(words) if self._keys.get("shell") else "exec " + shlex.join(words)
        if self._alike:
            return _IGNORE_FAILURES + command
        branches, end = [], 0
        for group in self._groups:
            end += group.size
            commands = [f"cd -- {shlex.quote(group.cwd)} || exit"] if group.cwd else [":"]
            commands += [f"export {shlex.quote(f'{k}={v}')}" for k, v in group.env.items()]
            branches.append(f'[ "$SORTIE_RANK" -lt {end} ]; then {"; ".join(commands)}')
        return f"{_IGNORE_FAILURES}if {'; elif '.join(branches)}; fi\n{command}"


def _group(size: int, template: Mapping[str, Any], keys: Mapping[str, Any]) -> _Group:
    unknown = sorted(set(template).difference(_TEMPLATE_KEYS))
    if unknown:
        raise ValueError(
            f"a process template has no key {unknown[0]!r}; it takes {', '.join(_TEMPLATE_KEYS)}"
        )
    cwd = template.get("cwd") or keys.get("cwd")
    env = {**(keys.get("env") or {}), **(template.get("env") or {})}
    policy = template.get("policy")
    return _Group(
        size,
        os.fsdecode(cwd) if cwd else None,
        {name: str(value) for name, value in env.items()},
        cpus=len(getattr(policy, "cpu_affinity", None) or ()),
        gpus=len(getattr(policy, "gpu_affinity", None) or ()),
    )


def _literal(text: str) -> str:
    """Escapes text that a task flag would take for a placeholder."""
    return _PLACEHOLDER.sub(r"{\g<0>}", text)


def _in_groups(
    function: Callable[..., Any], by_rank: list[tuple[str | None, dict[str, str]]]
) -> Callable[..., Any]:
    # A closure is pickled by value, so the node does not need sortie to run it.
    def call(*args: Any, **kwargs: Any) -> Any:
        cwd, env = by_rank[int(os.environ["SORTIE_RANK"])]
        os.environ.update(env)
        if cwd:
            os.chdir(cwd)
        return function(*args, **kwargs)

    return call
