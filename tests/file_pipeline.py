"""A workflow of files that any pool can run, with no tools beyond busybox's."""

import hashlib
import json
import os
import random

STEPS = {
    "split": {"run": "./split.sh", "reads": "genome", "creates": ["parts", "parts.txt"]},
    "sum": {
        "each_line": "parts.txt",
        "after": "split",
        "run": "md5sum parts/{}",
        "reads": "parts/{}",
        "stdout": "sums/{}.txt",
    },
    "join": {
        "run": "cat sums/*.txt > all.txt",
        "after": "sum",
        "reads": "sums/*.txt",
        "creates": "all.txt",
    },
}
SPLIT = """#!/bin/sh
[ ! -e {directory} ] || exit 9
mkdir -p parts/empty
head -c 200000 genome > parts/a; tail -c 200000 genome > parts/b
printf 'a\\nb\\n' > parts.txt
"""


def check_pipeline(directory, run):
    """Runs the workflow twice in a directory, which the nodes must not see."""
    genome = random.Random(1).randbytes(400_000)
    (directory / "genome").write_bytes(genome)
    (directory / "split.sh").write_text(SPLIT.format(directory=os.path.realpath(directory)))
    (directory / "split.sh").chmod(0o755)
    (directory / "pipeline.yaml").write_text(json.dumps({"steps": STEPS}))

    run("--file", "pipeline.yaml")
    halves = {"a": genome[:200_000], "b": genome[200_000:]}
    sums = [f"{hashlib.md5(half).hexdigest()}  parts/{name}\n" for name, half in halves.items()]
    assert (directory / "all.txt").read_text() == "".join(sums)
    assert (directory / "parts/empty").is_dir()
    assert "skipped 2 of 4 tasks" in run("--file", "pipeline.yaml").stderr
