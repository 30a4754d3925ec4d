"""Blocks from a real Slurm, asked for from the login host.

What takes minutes starts with the module, on a lab of its own, and is judged by the last tests.
"""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import ROOT, Cluster, Lab, gated, lines, wait_until

pytestmark = pytest.mark.every_slurm

DELTA = ROOT.parent / "shared" / "endpoint-configs" / "site-delta.yaml"
NO_DELTA = f"Globus Compute's config for Delta is not at {DELTA}"
WALLTIME = 60

CAMPAIGN = """
import collections, os, socket, sys, time, sortie

seconds, nap, program = float(sys.argv[1]), float(sys.argv[2]), sys.argv[3]

def call(number):
    time.sleep(nap)
    return -number, os.environ["FROM_INIT"], socket.gethostname()[:4]

def total(number):
    from mpi4py import MPI
    return MPI.COMM_WORLD.allreduce(number)

def submit(number):
    return (
        number,
        pool.shell(f"sleep {nap}; echo {number} $FROM_INIT"),
        pool.submit(call, number),
        pool.options(ranks=2).shell(program),
        pool.options(ranks=2).submit(total, number),
    )

with sortie.Executor(site="delta.yaml", dir="cluster") as pool:
    end = time.monotonic() + seconds
    rounds = collections.deque(map(submit, range(3)))
    while rounds:
        number, command, called, ranks, totals = rounds.popleft()
        assert command.result().stdout == f"{number} yes\\n", command.result()
        assert called.result() == (-number, "yes", "node"), called.result()
        assert ranks.result().stdout == "2 ranks sum to 1\\n", ranks.result()
        assert totals.result() == [2 * number] * 2, totals.result()
        if time.monotonic() < end:
            rounds.append(submit(number + 3))
print("all were right")
"""


def write_delta(directory, **more):
    text = DELTA.read_text()
    changes = {"partition": "main", "ifname": "ib0", "worker_init": "export FROM_INIT=yes", **more}
    for key, value in changes.items():
        text, count = re.subn(rf"(?m)^( +{key}): .*$", rf"\1: {value}", text)
        assert count == 1, key
    (directory / "delta.yaml").write_text(text)


def start_campaign(lab, directory, env, *args):
    with open(directory / "said", "w") as said:
        return subprocess.Popen(
            [*lab.on("login"), sys.executable, "-c", CAMPAIGN, *map(str, args)],
            cwd=directory,
            env={**env, "PYTHONPATH": str(ROOT / "python")},
            stdin=subprocess.DEVNULL,
            stdout=said,
            stderr=said,
        )


def site(directory=Path(), interface=None, **pools):
    usual = {"provider": "slurm", "walltime": "10m", "poll": "1s"}
    described = {"pools": {name: {**usual, **keys} for name, keys in pools.items()}}
    if interface:
        described["interface"] = interface
    path = directory.resolve() / "site.yaml"
    path.write_text(json.dumps(described, indent=2))
    return path


def slurm(lab, *command):
    env = {**os.environ, "SLURM_TIME_FORMAT": "%s"}
    return subprocess.check_output([*lab.on("login"), *command], env=env, text=True).splitlines()


def queue(lab, fields="%i %T", *more):
    return slurm(lab, "squeue", "--noheader", "--sort=i", f"--format={fields}", *more)


def await_empty_queue(lab):
    """Slurm lists a job for a moment after its end, while it tidies up."""
    assert queue(lab, "%i %T", "--states=PENDING,RUNNING") == []
    wait_until(lambda: not queue(lab))


def states(cluster):
    return [block["state"] for block in cluster.json("blocks")]


@pytest.fixture(scope="module")
def early_environment(binary, mpich_libraries, tmp_path_factory):
    """The private environment, for what starts before any test has one."""
    own = {k: v for k, v in os.environ.items() if not k.startswith(("SORTIE_", "SLURM_"))}
    return {
        **own,
        "SORTIE_BINARY": str(binary),
        "PATH": f"{binary.parent}{os.pathsep}{own['PATH']}",
        "HOME": str(tmp_path_factory.mktemp("home")),
        "MPI4PY_LIBMPI": "libmpich.so.12",
        "LD_LIBRARY_PATH": str(mpich_libraries),
        "UCX_MEM_EVENTS": "n",
    }


@pytest.fixture(scope="module")
def slow_lab(may_have_labs, tmp_path_factory):
    """Its node1 is the partition main, and its node2 is the partition far."""
    started = Lab(tmp_path_factory.mktemp("lab") / "slurm")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAB_SLURM_CONF", "MinJobAge=3600\nPartitionName=far Nodes=node2")
        started.do("up", 2)
    try:
        slurm(started, "scontrol", "update", "PartitionName=main", "Nodes=node1")
        yield started
    finally:
        started.do("down")


@pytest.fixture(scope="module", autouse=True)
def long_campaign(slow_lab, early_environment, mpi_program, tmp_path_factory):
    if not DELTA.exists():
        yield None
        return
    directory = tmp_path_factory.mktemp("long")
    write_delta(directory, walltime="00:01:00")
    process = start_campaign(slow_lab, directory, early_environment, 3 * WALLTIME, 1, mpi_program())
    yield process, directory
    process.kill()
    process.wait()


@pytest.fixture(scope="module", autouse=True)
def cut_off(slow_lab, early_environment, tmp_path_factory):
    """A cluster whose workers are to use a link that is cut. Slurm itself uses the other."""
    directory = tmp_path_factory.mktemp("cut")
    slow_lab.do("cut", "node2", "ib0")
    cluster = Cluster(directory / "cluster", slow_lab.on("login"))
    options = {"env": early_environment, "cwd": directory}
    cluster("up", "--site", site(directory, "ib0", p={"partition": "far"}), **options)
    cluster.submit("--name", "stranded", "hostname", **options)
    yield cluster
    cluster("down", code=None, **options)


def test_deltas_config_runs_a_mixed_campaign(lab, standing, tmp_path, mpi_program):
    if not DELTA.exists():
        pytest.skip(NO_DELTA)
    write_delta(tmp_path)
    code = start_campaign(lab, tmp_path, os.environ, 0, 0, mpi_program()).wait()
    assert (code, lines(tmp_path / "said")[-1]) == (0, "all were right"), lines(tmp_path / "said")
    await_empty_queue(lab)
    assert states(standing) == ["ended"]


def test_why_has_slurms_reason_and_expected_start(lab, standing):
    slurm(lab, "sbatch", "--nodes=3", "--exclusive", "--time=30", "--wrap=sleep 600")
    standing("up", "--site", site(p={}))
    run = standing.start("run", "--name", "late", "true")
    wait_until(lambda: standing.json("status")["jobs"])

    def as_slurm_says():
        for row in queue(lab, "%i %r %S", "--states=PENDING"):
            number, cause, start = row.split()
            if start.isdigit():
                at = time.localtime(int(start))
                when = time.strftime(f"%b {at.tm_mday} %H:%M", at)
                queued = f"block 1 of pool p is queued as Slurm job {number}"
                return f"{queued}: {cause}, expected to start {when}"

    wait_until(lambda: standing.json("why", "late")["reason"] == as_slurm_says())
    assert "shorter walltime" in standing("why", "late").stdout
    assert "expected to start" in standing("status").stdout
    assert any(re.match("sortie: job 1 waits: .*expected to start", line) for line in run.stderr)
    run.terminate()
    run.wait()


def test_cpu_tasks_never_start_the_gpu_pool(lab, standing):
    gpu = {"gpus": 2, "partition": "debug", "walltime": "5m", "max_blocks": 2}
    standing("up", "--site", site(gpu=gpu, cpu={"max_blocks": 2}))
    job = standing.submit("--array", "1-40", *gated())
    # The file has no size, so the second block shows that the first one's was learnt.
    wait_until(lambda: len(lines(Path("starts"))) == 16)
    assert queue(lab, "%P %T") == ["main RUNNING"] * 2
    assert standing("run", "--gpus", 2, "--shell", "echo $CUDA_VISIBLE_DEVICES").stdout == "0,1\n"
    assert [block["pool"] for block in standing.json("blocks")] == ["cpu", "cpu", "gpu"]
    assert len(lines(Path("starts"))) == 16  # nor do they fill it, and crowd out what it is for
    Path("gate").touch()
    standing("wait", job)
    standing("down")
    await_empty_queue(lab)


def test_an_mpi_task_stays_inside_one_block(standing, mpi_program):
    pool = {"cpus": 3, "min_blocks": 3, "max_blocks": 3, "setup": "export BLOCK=$SLURM_JOB_ID"}
    standing("up", "--site", site(p=pool))
    wait_until(lambda: len(standing.json("workers")) == 3)
    show = f"echo job $BLOCK; exec {mpi_program()} gate gate"
    job = standing.submit("--array", "1-4", "--ranks", 2, "--shell", show)
    # The three spare cores would hold the fourth task, but each is in another block.
    wait_until(lambda: standing("logs", job).stdout.count("waits") == 6)
    assert standing.counts(job)["waiting"] == 1
    wide = standing.submit("--ranks", 4, "true")
    wait_until(lambda: "in pool p" in standing.json("tasks", wide)[0]["reason"])
    Path("gate").touch()
    standing("wait", job)
    for index in range(1, 5):
        said = standing("logs", job, index).stdout
        first, second = re.findall(r"job (\d+)", said)
        assert first == second
        assert "2 ranks sum to 1" in said
    assert standing.counts(wide)["waiting"] == 1


def test_a_queued_block_is_canceled_when_no_longer_needed(lab, standing):
    standing("up", "--site", site(p={"directives": ["--begin=now+1hour"]}))
    job = standing.submit("true")
    wait_until(lambda: "BeginTime" in standing.json("status", job)["reason"])
    (block,) = standing.json("blocks")
    assert queue(lab) == [f"{block['scheduler_id']} PENDING"]
    standing("cancel", job)
    wait_until(lambda: states(standing) == ["ended"])
    (block,) = standing.json("blocks")
    assert (block["reason"], block["node_hours"]) == ("it is no longer needed", 0)
    await_empty_queue(lab)


def test_a_rejected_script_shows_the_schedulers_words(standing):
    file = site(p={"partition": "absent", "cpus": 1, "min_blocks": 2, "max_blocks": 2})
    done = standing("run", "--site", file, "true", code=1)
    assert "invalid partition specified: absent" in done.stderr
    assert "sortie reload" not in done.stderr
    assert states(standing) == ["failed"] * 4  # two at first, and then one at a time


def test_a_worker_that_is_given_a_loopback_address_hints_at_the_interface(standing):
    file = site(p={"directives": ["--output=own-%j.log"]})
    file.write_text(json.dumps({"address": "127.0.0.1", **json.loads(file.read_text())}))
    run = standing.start("run", "--site", file, "true")
    said = next(line for line in run.stderr if "before any worker joined" in line)
    assert "set the interface in the site file" in said
    assert f"({standing.dir}/own-" in said
    run.terminate()
    run.communicate()


def test_a_run_gives_up_on_a_block_that_stays_stalled(lab, standing):
    file = site(p={"partition": "debug", "stall_timeout": "3s"})
    said = standing("run", "--site", file, "true", code=1).stderr
    assert "no block could start within the pool's stall_timeout" in said
    assert "PartitionTimeLimit (lower the pool's walltime" in said
    assert states(standing) == ["ended"]
    await_empty_queue(lab)


def test_a_stalled_block_stays_queued_and_starts_when_the_limit_is_lifted(lab, standing):
    standing("up", "--site", site(p={"partition": "debug", "nodes": 3, "walltime": "5m"}))
    run = standing.start("run", "--name", "wide", "echo", "ran")
    wait_until(lambda: any(block["stalled"] for block in standing.json("blocks")))
    assert "PartitionNodeLimit" in standing.json("why", "wide")["reason"]
    slurm(lab, "scontrol", "update", "PartitionName=debug", "MaxNodes=3")
    try:
        assert run.communicate(timeout=150)[0] == "ran\n"
    finally:
        slurm(lab, "scontrol", "update", "PartitionName=debug", "MaxNodes=2")
    assert states(standing) == ["running"]


def test_sbatchs_own_variables_hold_where_the_pool_names_nothing(lab, standing, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "debug")
    usual = {"walltime": "5m", "min_blocks": 1}
    standing("up", "--site", site(silent=usual, named={**usual, "partition": "main"}))
    wait_until(lambda: states(standing) == ["running", "running"])
    partitions = dict(map(str.split, queue(lab, "%i %P")))
    chosen = {block["pool"]: partitions[block["scheduler_id"]] for block in standing.json("blocks")}
    assert chosen == {"silent": "debug", "named": "main"}


@pytest.fixture
def running_and_queued(lab, standing):
    """A gated job on a running block, beside a block that stays in the queue."""
    standing("up", "--site", site(now={}, later={"directives": ["--begin=now+1hour"]}))
    job = standing.submit("--pool", "now", *gated())
    wait_until(lambda: lines(Path("starts")))
    standing.submit("--pool", "later", "true")
    wait_until(lambda: states(standing) == ["running", "queued"])
    return job


def test_blocks_are_adopted_after_the_server_is_killed(lab, standing, running_and_queued):
    before = queue(lab)
    standing.kill_server()
    standing("up")
    wait_until(lambda: [worker["state"] for worker in standing.json("workers")] == ["busy"])
    wait_until(lambda: "BeginTime" in standing.json("blocks")[1]["reason"])
    Path("gate").touch()
    standing("wait", running_and_queued)
    assert len(lines(Path("starts"))) == 1
    assert queue(lab) == before
    assert states(standing) == ["running", "queued"]
    standing("down")
    await_empty_queue(lab)


@pytest.mark.usefixtures("running_and_queued")
def test_down_releases_the_blocks_of_a_dead_server_and_no_other_job(lab, standing):
    submit = ["sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true"]
    (other,) = slurm(lab, *submit)
    standing.kill_server()
    standing("down")
    assert queue(lab, "%i", "--states=PENDING,RUNNING") == [other]
    assert states(standing) == ["ended", "ended"]
    wait_until(lambda: queue(lab, "%i") == [other])


def test_down_finds_blocks_by_their_names_when_the_journal_is_damaged(lab, standing):
    submit = ["sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true"]
    (other,) = slurm(lab, *submit, "--job-name=sortie-00000000-1")
    standing("up", "--site", site(later={"directives": ["--begin=now+1hour"]}))
    standing.submit("--", "true")
    wait_until(lambda: states(standing) == ["queued"])
    standing.kill_server()
    for path in (standing.dir / "journal").glob("*.log"):
        path.write_bytes(bytes(64))
    assert "released block" in standing("down").stderr
    assert queue(lab, "%i", "--states=PENDING,RUNNING") == [other]
    slurm(lab, "scancel", other)


def test_an_interrupted_run_leaves_no_block(lab, standing):
    file = site(now={"cpus": 1}, later={"cpus": 1, "directives": ["--begin=now+1hour"]})
    run = standing.start("run", "--site", file, "--array", "1-2", *gated())
    wait_until(lambda: lines(Path("starts")) and states(standing) == ["running", "queued"])
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130
    await_empty_queue(lab)


def test_one_address_that_works_is_enough(lab, standing):
    lab.do("cut", "login", "ib0")
    try:
        assert standing("run", "--site", site(p={}), "hostname").stdout.startswith("node")
    finally:
        lab.do("mend", "login", "ib0")


def test_a_block_canceled_from_outside_is_replaced(lab, standing):
    standing("up", "--site", site(p={}))
    job = standing.submit(*gated())
    for attempt in range(1, 5):  # more often than lost retries or failed blocks are put up with
        wait_until(lambda: len(lines(Path("starts"))) == attempt)  # noqa: B023
        slurm(lab, "scancel", standing.json("blocks")[-1]["scheduler_id"])
    wait_until(lambda: len(lines(Path("starts"))) == 5)
    Path("gate").touch()
    standing("wait", job)
    assert states(standing) == [*["ended"] * 4, "running"]


def test_a_node_that_is_set_aside_is_left_out_of_later_blocks(lab, standing):
    standing("up", "--site", site(p={"min_blocks": 2, "max_blocks": 2}))
    wait_until(lambda: len(standing.json("workers")) == 2)
    bad = standing.json("workers")[0]
    standing(
        "run", "--array", "1-200", "--retries", 50, "--shell", f"[ $HOSTNAME != {bad['host']} ]"
    )
    assert standing.json("workers")[0]["state"] == "set_aside"
    slurm(lab, "scancel", f"--nodelist={bad['host']}")
    wait_until(lambda: sorted(states(standing)) == ["ended", "running", "running"])
    assert queue(lab, "%x", f"--jobs={standing.json('blocks')[2]['scheduler_id']}") == [bad["host"]]


def test_one_nodes_crash_does_not_end_the_block(lab, standing):
    """It is the last on this lab, as a crashed node stays down."""
    standing("up", "--site", site(p={"nodes": 3, "cpus": 1}))
    job = standing.submit("--array", "0-2", *gated())
    wait_until(lambda: len(lines(Path("starts"))) == 3)
    before = queue(lab)
    lab.do("crash", "node3")
    # Slurm would take five minutes to find that out.
    slurm(lab, "scontrol", "update", "NodeName=node3", "State=DOWN", "Reason=crashed")
    Path("gate").touch()
    standing("wait", job, timeout=150)
    tasks = standing.json("tasks", job)
    assert sorted(task["attempts"] for task in tasks) == [1, 1, 2]
    assert [task["history"][0]["hosts"] for task in tasks if task["attempts"] == 2] == [["node3"]]
    assert sorted(worker["host"] for worker in standing.json("workers")) == ["node1", "node2"]
    assert (queue(lab), states(standing)) == (before, ["running"])


def test_a_worker_that_cannot_reach_the_server_says_what_it_tried(slow_lab, cut_off):
    wait_until(lambda: "failed" in states(cut_off), 150)
    reason = cut_off.json("blocks")[0]["reason"]
    assert "it ended before any worker joined" in reason
    assert "cannot reach the server on login (" in reason
    assert "10.78.0.254" in reason
    assert "set the interface in the site file" in reason

    slow_lab.do("mend", "node2", "ib0")
    cut_off("resume")
    cut_off("wait", "stranded")
    assert cut_off("logs", "stranded").stdout == "node2\n"


@pytest.mark.timeout(600)
def test_a_campaign_three_walltimes_long_has_no_failed_task(slow_lab, long_campaign):
    if not long_campaign:
        pytest.skip(NO_DELTA)
    process, directory = long_campaign
    code = process.wait()
    assert (code, lines(directory / "said")[-1]) == (0, "all were right"), lines(directory / "said")
    assert queue(slow_lab, "%i", "--partition=main", "--states=PENDING,RUNNING") == []
    cluster = Cluster(directory / "cluster", slow_lab.on("login"))
    assert {task["state"] for task in cluster.json("tasks", 1)} == {"done"}
    assert set(states(cluster)) == {"ended"}

    jobs = [row.split() for row in queue(slow_lab, "%V %S %e %N", "-pmain", "--states=all")]
    ran = [[int(time) for time in job[:3]] for job in jobs if job[3:] == ["node1"]]
    assert len(ran) >= 3
    for (_, _, ended), (submitted, started, _) in itertools.pairwise(ran):
        assert submitted < ended <= started
