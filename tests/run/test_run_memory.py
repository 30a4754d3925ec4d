"""A worker whose cgroup would be killed whole when it runs out of memory, as a pod's is."""

import os
import re
import sys
from pathlib import Path

import pytest
from running import run

CGROUPS = Path("/sys/fs/cgroup")
JOIN = 'set -e; echo $$ > "$0/cgroup.procs"'
# Where memory is under version 1, the worker sees its real limit under the names of version 2.
DISGUISE = f"""
mount -t tmpfs tmpfs {CGROUPS}/unified
cd {CGROUPS}/unified
echo 1 > memory.oom.group
ln -s "$0/memory.limit_in_bytes" memory.max
ln -s "$0/memory.usage_in_bytes" memory.current
ln -s "$0/memory.stat" memory.stat
cd "$OLDPWD"
"""
# It takes no more than a millisecond's worth at a time, so a busy machine cannot hide it.
HOG = """
import time
held = []
while True:
    held.append(b"x" * 100_000)
    time.sleep(0.001)
"""


@pytest.fixture
def pod():
    """Yields what to put before a command. Afterwards the kernel must have killed nothing."""
    name = f"sortie-test-{os.getpid()}"
    if not os.access(CGROUPS, os.W_OK):
        pytest.skip("it needs the right to make cgroups")
    if (CGROUPS / "unified").exists():
        own = re.search(r":memory:/(.*)", Path("/proc/self/cgroup").read_text())[1]
        group, disguise, events = CGROUPS / "memory" / own / name, DISGUISE, "memory.oom_control"
        settings = {"memory.limit_in_bytes": "200M"}
    else:
        group, disguise, events = CGROUPS / name, "", "memory.events"
        settings = {"memory.max": "200M", "memory.oom.group": "1"}
    group.mkdir()
    for setting, value in settings.items():
        (group / setting).write_text(value)
    yield ["unshare", "--mount", "sh", "-c", f'{JOIN}\n{disguise}\nexec "$@"', group]
    counts = (group / events).read_text()
    group.rmdir()
    assert "oom_kill 0" in counts


def test_only_the_task_that_takes_the_memory_fails(pod):
    Path("hog.py").write_text(HOG)
    hog = f"echo $$ > hog; until [ -e 2 ]; do sleep 0.02; done; {sys.executable} hog.py | cat"
    other = "touch 2; until [ -s hog ] && ! [ -e /proc/$(cat hog) ]; do sleep 0.02; done"
    text = f"if [ {{index}} = 1 ]; then {hog}; echo half; else {other}; echo spared; fi"
    done = run("--local-cpus 2 --array 1-2 --shell", text, prefix=pod, code=1)
    assert done.stdout == "spared\n"
    assert "ran out of memory" in done.stderr


def test_the_file_cache_is_not_taken_for_a_lack_of_memory(pod):
    text = "dd if=/dev/zero of=large bs=1M count=400 conv=fsync && cksum < large && rm large"
    assert run("--shell", text, prefix=pod).stdout.split()[1] == str(400 << 20)


@pytest.mark.plain_binary
def test_small_tasks_are_spared_when_the_memory_is_not_theirs(pod):
    other = "import subprocess, sys; held = b'x' * (158 << 20); subprocess.run(sys.argv[1:])"
    beside = [*pod, sys.executable, "-c", other]
    assert run("--array 1-6 --shell", "sleep 0.2; echo ok", prefix=beside).stdout == "ok\n" * 6
