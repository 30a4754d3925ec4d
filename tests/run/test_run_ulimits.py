"""Low limits on the user's open files and processes."""

import os
import shutil
import subprocess
import sys
import tempfile

import pytest
from running import printed, shell

CALLS = """
import time, sortie
with sortie.Executor(local_cpus=24) as pool:
    print(len([f.result() for f in [pool.submit(time.sleep, 0.05) for _ in range(24)]]))
"""


def test_tasks_wait_at_a_low_limit_on_open_files():
    low = ["prlimit", "--nofile=64"]
    done = shell("--local-cpus 40 --array 1-40", "sleep 0.1; echo {index}", prefix=low)
    assert printed(done) == sorted(map(str, range(1, 41)))
    assert "`ulimit -Hn` on" in done.stderr and "room for only 4 tasks at once" in done.stderr
    assert subprocess.check_output([*low, sys.executable, "-c", CALLS], text=True) == "24\n"
    refused = shell("", "true", prefix=["prlimit", "--nofile=16"], code=1)
    assert "too low for even one task" in refused.stderr


def test_why_names_the_limit_and_more_ranks_than_it_allows_run_alone(cluster):
    cluster("up", "--local-cpus", 8, prefix=["prlimit", "--nofile=52"])
    job = cluster.submit("--array", "1-4", "sleep", 600)
    cluster.await_count(job, "running", 3)
    assert "cores are free, but `ulimit -Hn` on" in cluster("why", job, 4).stdout
    cluster("cancel", job)
    assert cluster("run", "--ranks", 4, "echo").stdout == "\n" * 4


def test_a_low_limit_on_processes_makes_tasks_wait_or_is_named(binary):
    if os.geteuid() != 0:
        pytest.skip("acting as a user who has no other process needs root")
    user = 100_000 + os.getpid()
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, user, user)
        program = shutil.copy(binary, home)

        def run(limit):
            command = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
            command += ["prlimit", f"--nproc={limit}", program, "run", "--local-cpus", "40"]
            command += ["--array", "1-40", "--shell", "sleep 0.05 | cat; echo"]
            env = {"HOME": home, "PATH": os.defpath}
            return subprocess.run(command, cwd=home, env=env, capture_output=True, text=True)

        for limit in (12, 32):
            refused = run(limit)
            (line,) = refused.stderr.splitlines()
            assert refused.returncode == 1 and "raise `ulimit -u`" in line
        done = run(72)
        assert (done.returncode, done.stdout) == (0, "\n" * 40)
        (line,) = done.stderr.splitlines()
        assert "`ulimit -u` on" in line
