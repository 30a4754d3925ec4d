"""Hashes what decides a result apart from Python code: options, variables and shell commands."""

from __future__ import annotations

import binascii
import os
import re
from typing import Sequence

from ..._pickle import source
from ..._pickle.digest.calls import CallDigest, joined, variables_named
from ..._pickle.digest.mentions import MOST_PATHS, SCRIPT_SUFFIXES, SHELL_WORD
from ..._pickle.digest.scripts import Scripts
from ..options import Options

#: The label of a part that only the call of an actor has.
ACTOR = "an actor"

# These options say where, when and how often a task runs. Any other option counts.
_RESOURCES = frozenset(
    {"cpus", "mem", "gpus", "exclusive", "needs", "pool", "uses", "time", "min-time", "silence"}
    | {"startup-time", "retries", "lost-retries", "checkpoint", "priority", "max-running", "name"}
    | {"cpus-per-rank", "mem-per-rank", "gpus-per-rank", "max-output", "force", "notify"}
)
# Libraries set these variables when they are imported, which reading a result may cause.
_OF_LIBRARIES = ("KMP_", "TF_", "TF2_", "TPU_", "QT_", "LD_LIBRARY_PATH")


def of_options(options: Options, remote: str) -> list[tuple[str, str]]:
    """`remote` is the address of a cluster behind ssh, whose tasks start in its home directory."""
    for flag, words in options.flags.items():
        if any("{index" in word or "{}" in word for word in words):
            raise ValueError(
                f"with resume=True, {flag.replace('-', '_')} cannot have a placeholder, because a "
                "resumed run numbers its tasks anew; write the number into it with an f-string"
            )
    parts = [("the working directory", joined([("", remote or os.getcwd())]))]
    for flag, words in sorted(options.flags.items()):
        if flag not in _RESOURCES:
            counted = sorted(words) if flag == "env" else words
            parts.append((f"the option {flag.replace('-', '_')}", joined([(flag, counted)])))
    if "actor" in options.changes:
        parts.append((ACTOR, ""))
    if options.after_jobs:  # a name may stand for another job by now
        parts.append(("the job that they wait for", joined([("", options.after_jobs)])))
    if "container" in options.flags and not remote:
        image = Scripts(options.directory(), ())
        image.add_command(options.flags["container"][0])
        parts += image.parts
    changed = [os.fsdecode(binascii.a2b_base64(each)) for each in options.changes.get("env", ())]
    names = [each.partition("=")[0] for each in changed if not each.startswith(_OF_LIBRARIES)]
    return parts + variables_named([*names, *_assigned_variables()])


def _assigned_variables() -> list[str]:
    """Names the variables that the script sets, perhaps before it makes its executor."""
    paths = [(each.root, *each.path) for each in source.of_script().assignments]
    keys = [path[-1] for path in paths if path[-2] == "environ"]
    return [key[0] for key in keys if isinstance(key, tuple) and isinstance(key[0], str)]


def of_command(text: str, directory: str | None, outputs: Sequence[str]) -> CallDigest:
    """A command counts with the programs and scripts that it names, if `directory` is here."""
    scripts = Scripts(directory or "", outputs)
    paths = []
    if directory:
        scripts.add_command(text)
        names = dict.fromkeys(SHELL_WORD.findall(text))
        paths = [name for name in names if not name.endswith(SCRIPT_SUFFIXES)][:MOST_PATHS]
    words = frozenset(scripts.words).union(re.findall(r"\w+", text))
    parts = scripts.parts + variables_named(words)
    return CallDigest(parts, joined([("", text)]), [], words, paths=paths)
