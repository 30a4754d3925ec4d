"""A worker whose cgroup would be killed whole when it runs out of memory, as a pod's is."""

import os
import re
import sys
from pathlib import Path

import pytest
from running import run

VERSION_1 = Path("/sys/fs/cgroup/memory")
VERSION_2 = Path("/sys/fs/cgroup/unified")
# The limit is a real one of version 1, which the worker sees under the names of version 2.
ENTER = f"""
set -e
echo $$ > "$0/cgroup.procs"
mount -t tmpfs tmpfs {VERSION_2}
cd {VERSION_2}
echo 1 > memory.oom.group
ln -s "$0/memory.limit_in_bytes" memory.max
ln -s "$0/memory.usage_in_bytes" memory.current
ln -s "$0/memory.stat" memory.stat
cd "$OLDPWD"
exec "$@"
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
    if not (os.access(VERSION_1, os.W_OK) and (VERSION_2 / "cgroup.procs").exists()):
        pytest.skip("it needs root, and both versions of cgroups")
    own = re.search(r":memory:/(.*)", Path("/proc/self/cgroup").read_text())[1]
    group = VERSION_1 / own / f"sortie-test-{os.getpid()}"
    group.mkdir()
    (group / "memory.limit_in_bytes").write_text("200M")
    yield ["unshare", "--mount", "sh", "-c", ENTER, group]
    control = (group / "memory.oom_control").read_text()
    group.rmdir()
    assert "oom_kill 0" in control


def test_only_the_task_that_takes_the_memory_fails(pod):
    Path("hog.py").write_text(HOG)
    hog = f"until [ -e 2 ]; do sleep 0.02; done; {sys.executable} hog.py; code=$?; touch over"
    other = "touch 2; until [ -e over ]; do sleep 0.02; done; echo spared"
    text = f"if [ {{index}} = 1 ]; then {hog}; exit $code; else {other}; fi"
    done = run("--local-cpus 2 --array 1-2 --shell", text, prefix=pod, code=1)
    assert done.stdout == "spared\n"
    assert "ran out of memory" in done.stderr


def test_the_file_cache_is_not_taken_for_a_lack_of_memory(pod):
    text = "dd if=/dev/zero of=large bs=1M count=400 conv=fsync && cksum < large && rm large"
    assert run("--shell", text, prefix=pod).stdout.split()[1] == str(400 << 20)
