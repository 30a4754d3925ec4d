"""Boards of two sizes and two architectures, of which one loses power and comes back."""

import json
import os
import platform
import re
import shutil

import pytest

from harness import ROOT, lines, wait_until

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64"
    or not shutil.which("qemu-aarch64")
    or os.cpu_count() < 2
    or tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (6, 7),
    reason="this needs an amd64 machine with two cores, qemu-user and Linux 6.7",
)

CORES = {"node1": 2, "node2": 1, "node3": 1}
ARM = "node3"

# The real one is run once the board's gate is open.
FACTOR = """\
#!/bin/sh
echo "$SORTIE_INDEX" >> "$HOME/starts"
until [ -e "$HOME/gate" ]; do sleep 0.05; done
exec /usr/bin/factor
"""


def switch_on(user, board):
    home = user.home / board
    if not home.exists():
        (home / "bin").mkdir(parents=True)
        (home / "bin/factor").write_text(FACTOR)
        if board == ARM:
            (home / "bin/uname").write_text("#!/bin/sh\necho aarch64\n")
        user.own(home)
        user(f"chmod +x {home}/bin/*")
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[: CORES[board]]))
    prefix = ["taskset", "--cpu-list", cores, *[ROOT / "tests/lab/arm64"] * (board == ARM)]
    user.allow_ssh(board, f"SetEnv=HOME={home} PATH={home}/bin:/usr/bin:/bin", prefix=prefix)


def test_a_board_loses_power_and_rejoins(lab, user):
    def started(board):
        return lines(user.home / board / "starts")

    doctor, start, finish = user.copy_example("boards")
    for board in CORES:
        switch_on(user, board)
    assert "node1: 2 cores" in user(doctor).stdout
    user(start)
    wait_until(lambda: {board: len(started(board)) for board in CORES} == CORES)
    workers = json.loads(user("sortie workers --json").stdout)
    assert {w["host"]: (w["cpus"], w["labels"]["arch"]) for w in workers} == {
        board: (cores, "arm64" if board == ARM else "amd64") for board, cores in CORES.items()
    }

    lab.do("crash", "node2")
    wait_until(lambda: "cannot use node2" in user("sortie why primes").stdout, 120)
    wait_until(lambda: "ssh: connect to host node2" in user("sortie status").stdout, 120)
    lab.do("start", "node2")
    user.arrive("node2")
    switch_on(user, "node2")
    wait_until(lambda: len(started("node2")) == 2, 120)
    assert "node2" not in user("sortie status").stdout

    for board in CORES:
        (user.home / board / "gate").touch()
    assert user(finish).stdout.splitlines()[0] == "664579"
    tasks = json.loads(user("sortie tasks primes --json").stdout)
    (again,) = (task for task in tasks if task["attempts"] > 1)
    assert (str(again["index"]), again["history"][0]["cause"]) == (started("node2")[0], "lost")
    for board in CORES:
        kept = [path for path in (user.home / board / ".cache").rglob("*") if path.is_file()]
        assert [path.name for path in kept] == ["sortie"]
