"""What an attempt's ending means after its checkpoint signal."""

import sys
from pathlib import Path

from pools import site, until_exists

from harness import wait_until
from sortie import Executor

IDLE = "sleep 600 & wait"
SAVER = f"sh -c 'trap \"sleep 0.5; exit 0\" USR1; {IDLE}'"
# Rank 0 saves at once, and rank 1 fails a little later.
ONE_FAILS = f"trap '[ $SORTIE_RANK = 0 ] && exit 138; sleep 0.5; exit 3' USR1; {IDLE}"
COMMANDS = {
    "exits-0": ("checkpointed", [], f"trap 'exit 0' USR1; {IDLE}"),
    "passes-on": ("checkpointed", [], "trap 'touch saved; exit' USR1; sleep 600; :"),
    "under-mpirun": (
        "checkpointed",
        ["--nodes", 2, "--mpi", "openmpi"],
        f"trap 'sleep $((2 * SORTIE_RANK)); touch saved$SORTIE_RANK; exit 138' USR1; {IDLE}",
    ),
    "wrapped": ("checkpointed", [], f"trap exit USR1; {SAVER}; :"),
    "creates": ("checkpointed", ["--creates", "out"], f"trap 'mkdir out; exit 0' USR1; {IDLE}"),
    "exits-1": ("exited", [], f"trap 'exit 1' USR1; {IDLE}"),
    "crashes": ("exited", [], f"trap 'kill -KILL $$' USR1; {IDLE}"),
    "disk-full": (
        "exited",
        ["--ranks", 2, "--stdout", "/dev/full"],
        f"echo result; trap 'exit 0' USR1; {IDLE}",
    ),
    "rank-fails": ("exited", ["--ranks", 2], ONE_FAILS),
    "node-fails": ("exited", ["--nodes", 2], ONE_FAILS),
    "hidden-death": ("unsaved", [], "trap exit USR1; sleep 600; :"),
    "script-file": ("unsaved", [], "exec ./wrapper"),
    "left-behind": ("unsaved", [], f"trap exit USR1; {SAVER.replace('0.5', '60')} & wait"),
    "script-ranks": (
        "unsaved",
        ["--ranks", 2, "--mpi", "script"],
        "trap exit USR1; $SORTIE_MPIEXEC sleep 600; :",
    ),
}


def call_that_ends_by(ending):
    import signal
    import time

    signal.signal(signal.SIGUSR1, lambda *_: ending())
    time.sleep(600)


def test_only_a_task_that_has_saved_starts_again_for_free(cluster, request):
    """All share one block, so as to wait for the signal once."""
    Path("wrapper").write_text("#!/bin/sh\ntrap exit USR1\nsleep 600\n:\n")
    Path("wrapper").chmod(0o755)
    pool = {"walltime": "10m", "nodes": 2, "cpus": 16, "setup": until_exists("open")}
    cluster("up", "--site", site(p=pool))
    signal = "USR1@587s"
    for name, (_, flags, text) in COMMANDS.items():
        cluster.submit("--name", name, "--checkpoint", signal, *flags, "--shell", text)
    executor = Executor(dir=cluster.dir, name="calls").options(checkpoint=signal)
    request.addfinalizer(executor.kill)
    executor.submit(call_that_ends_by, sys.exit)
    raising = executor.submit(call_that_ends_by, lambda: 1 / 0)
    Path("open").touch()

    def first_attempts(job):
        tasks = cluster.json("tasks", job)
        return all(t["history"] for t in tasks) and [
            (t["history"][0]["cause"], t["state"]) for t in tasks
        ]

    for name, (cause, _, _) in COMMANDS.items():
        state = "failed" if cause == "exited" else "waiting"
        assert wait_until(lambda name=name: first_attempts(name)) == [(cause, state)], name
    assert wait_until(lambda: first_attempts("calls"))[0] == ("checkpointed", "waiting")
    assert Path("saved1").exists()
    assert isinstance(raising.exception(), ZeroDivisionError)
    assert "exited with code 3 after its checkpoint signal" in cluster("why", "node-fails").stdout
