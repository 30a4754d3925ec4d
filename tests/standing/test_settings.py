"""Tasks have their submitter's umask and limits, whatever those of the cluster are."""

import json
import os
import signal
import stat
import struct
import subprocess
import sys
from pathlib import Path

import pytest

SHOW = "echo $(umask; ulimit -S -c -d -f -l -m -n -s -t -u -v | awk '{print $NF}')"
STRICT = (
    "umask 077; ulimit -S -c 7 -d 9000000 -f 9000 -l 32 -m 900000 -n 200 -s 4000 -t 900 -u 9000"
)
LOOSE = "umask 002; ulimit -S -s 20000 -n 500"


def under(settings):
    """What to put before a command to run it from a shell with some settings."""
    return ["bash", "-ec", f'{settings}; exec "$@"', "-"]


def in_bash(settings):
    return subprocess.check_output([*under(settings), "bash", "-c", SHOW], text=True)


def modes(*paths):
    return [stat.S_IMODE(os.stat(path).st_mode) for path in paths]


@pytest.fixture
def up(cluster):
    cluster(
        "up", "--local-workers", 2, "--local-cpus", 2, prefix=under("umask 027; ulimit -Sn 300")
    )
    return cluster


def test_jobs_on_one_worker_each_have_their_own_umask_and_limits(cluster):
    cluster("up", "--local-cpus", 2, prefix=under("umask 027; ulimit -Sn 300"))
    meet = "echo >> met; until [ $(wc -l < met) -ge 2 ]; do sleep 0.02; done"
    runs = [
        cluster.start(
            *("run", "--stdout", f"{name}/deep/out", "--shell"),
            f"{meet}; touch {name}/made; {SHOW}",
            prefix=under(settings),
        )
        for name, settings in (("strict", STRICT), ("loose", LOOSE))
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert Path("strict/deep/out").read_text() == in_bash(STRICT)
    assert Path("loose/deep/out").read_text() == in_bash(LOOSE)
    for name, folder, file in ("strict", 0o700, 0o600), ("loose", 0o775, 0o664):
        made = [name, f"{name}/deep", f"{name}/deep/out", f"{name}/made"]
        assert modes(*made) == [folder, folder, file, file]


def test_brief_tasks_have_them_and_a_failed_start_is_still_explained(cluster):
    cluster("up", "--local-cpus", 3, prefix=under("umask 022"))
    masks = ["0077", "0002", "0022"]
    command = ["run", "--array", "1-100", "--shell", "umask"]
    runs = [cluster.start(*command, prefix=under(f"umask {mask}")) for mask in masks]
    assert [run.communicate()[0] for run in runs] == [f"{mask}\n" * 100 for mask in masks]
    assert cluster(*command, prefix=under(STRICT)).stdout == "0077\n" * 100
    Path("plain").write_text("umask\n")
    Path("plain").chmod(0o755)
    assert cluster("run", "./plain", prefix=under(STRICT)).stdout == "0077\n"
    Path("plain").write_text("#!/no/such/shell\n")
    assert "interpreter" in cluster("run", "./plain", prefix=under(STRICT), code=127).stderr


@pytest.mark.parametrize("launcher", ["pmi", "hydra", "openmpi"])
def test_ranks_have_them(up, launcher):
    flags = ["-n", 3, "--mpi", launcher, "--stdout", "out", "--shell"]
    up("run", *flags, SHOW, prefix=under(STRICT))
    assert Path("out").read_text() == in_bash(STRICT) * 3
    assert modes("out") == [0o600]


def test_a_script_passes_its_own_to_its_ranks(up):
    Path("show").write_text(SHOW)
    text = f"$SORTIE_MPIEXEC bash show; {STRICT}; $SORTIE_MPIEXEC bash show"
    done = up("run", "-n", 3, "--mpi", "script", "--shell", text, prefix=under(LOOSE))
    assert done.stdout == in_bash(LOOSE) * 3 + in_bash(f"{LOOSE}; {STRICT}") * 3


def test_a_later_attempts_file_has_the_same_mode(up):
    command = ["--retries", 1, "--stdout", "out", "--shell", "[ $SORTIE_ATTEMPT = 2 ]"]
    up("run", *command, prefix=under(LOOSE))
    assert modes("out") == [0o664]


def test_python_calls_have_them(up):
    program = f"""
import subprocess, sortie
with sortie.Executor(dir={str(up.dir)!r}) as pool:
    call = pool.submit(subprocess.check_output, ["bash", "-c", {SHOW!r}], text=True)
    print(call.result(), end="")
"""
    seen = subprocess.check_output([*under(STRICT), sys.executable, "-c", program], text=True)
    assert seen == in_bash(STRICT)


def test_a_limit_stays_within_the_workers_hard_one_and_no_signal_is_blocked(cluster):
    def block():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    cluster("up", prefix=under("ulimit -n 600; ulimit -Sn 500"), preexec_fn=block)
    assert cluster("run", "--shell", "ulimit -n", prefix=under("ulimit -Sn 700")).stdout == "600\n"
    assert int(cluster("run", "grep", "SigBlk", "/proc/self/status").stdout.split()[1], 16) == 0


def test_what_a_pools_setup_sets_wins(cluster):
    pool = {"provider": "local", "cpus": 1, "setup": "umask 007; ulimit -Ss 30000"}
    Path("site.yaml").write_text(json.dumps({"pools": {"own": pool}}))
    cluster("up", "--site", "site.yaml")
    done = cluster("run", "--shell", SHOW, prefix=under(STRICT))
    assert done.stdout == in_bash(f"{STRICT}; {pool['setup']}")


def test_another_group_is_refused(cluster):
    if os.geteuid() != 0:
        pytest.skip("it needs root to take another group")
    cluster("up", "--local-workers", 0)
    assert "would make your files in that" in cluster("submit", "true", group=1, code=2).stderr
    cluster.add_worker(group=1)
    assert "would make your files in that" in cluster("run", "touch", "made", code=1).stderr
    assert not Path("made").exists()


def test_a_default_acl_decides_in_place_of_the_umask(up):
    entries = (0x01, 7), (0x04, 7), (0x20, 0)  # the user and the group may do all, others nothing
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each, -1) for each in entries)
    Path("shared").mkdir()
    os.setxattr("shared", "system.posix_acl_default", acl)
    up("run", "--stdout", "shared/new/out", "touch", "shared/made", prefix=under(STRICT))
    assert modes("shared/made", "shared/new/out", "shared/new") == [0o660, 0o660, 0o770]
