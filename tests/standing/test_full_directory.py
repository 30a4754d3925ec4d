"""A full disk stops no server, loses nothing, and leaves a way out."""

import json
import os
import random
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from disks import MB, ask, assert_same, await_full, drafts, job_states, seq, storage_state

import sortie
from harness import alive, gated, lines, processes_with, wait_until

#: `seq` prints 7 MB up to the one, and 37 MB up to the other.
SOME, MANY = 1_000_000, 4_800_000
#: Lets the server drop the arguments of a job that has ended, which nothing outside can see.
TICKS = 0.6
AFTER_FILL = "until [ -e filled ]; do sleep 0.05; done;"


@pytest.fixture(params=["space", "inodes", "quota"])
def shortage(request):
    """Gives a cluster, what makes its disk full, and what makes room again."""
    if request.param == "quota":
        disk = request.getfixturevalue("faulty_disk")
        yield request.getfixturevalue("on_faulty_disk"), disk.exceed_quota, disk.heal
        return
    disk = request.getfixturevalue("small_disk")
    fill = disk.fill if request.param == "space" else disk.use_up_inodes
    yield request.getfixturevalue("on_small_disk"), fill, disk.make_room


def overview(url):
    """What the dashboard's page is drawn from."""
    address = urlsplit(url)
    token = {"Authorization": f"Bearer {parse_qs(address.query)['token'][0]}"}
    request = urllib.request.Request(f"http://{address.netloc}/v1/overview", headers=token)
    no_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with no_proxy.open(request, timeout=60) as answer:
        return answer.read().decode()


def await_unrecorded(cluster, job):
    wait_until(lambda: ask(cluster, "status", job).get("unrecorded"))


def started_pids(count):
    wait_until(lambda: len(lines(Path("starts"))) >= count)
    return [int(line.split()[-1]) for line in lines(Path("starts"))]


def finish(cluster, name, last):
    cluster("wait", cluster.submit("--name", name, "--", "seq", last))


def overflow(cluster, disk):
    """Fills the disk under a task that then prints, so that the server finds out."""
    text = f"touch ready; until [ -e print ]; do sleep 0.02; done; seq {SOME}"
    cluster.submit("--name", "printing", "--shell", text)
    wait_until(Path("ready").exists)
    disk.fill()
    Path("print").touch()
    await_full(cluster)


def test_a_full_disk_is_named_and_work_goes_on_when_there_is_room(shortage):
    cluster, fill, make_room = shortage

    def make(size):
        Path(f"call-{size}").touch(exist_ok=False)
        while not os.path.exists("gate"):
            time.sleep(0.02)
        return random.Random(size).randbytes(size)

    cluster("up", "--local-cpus", 5)
    server, url = cluster.server_pid(), cluster.json("dashboard")["url"]
    finish(cluster, "hoard", SOME)
    sizes = [10, 20_000, 2 * MB]
    with sortie.Executor(name="calls", dir=cluster.dir) as pool:
        for size in sizes:
            pool.submit(make, size)
        pool.detach()
    wait_until(lambda: len(list(Path().glob("call-*"))) == len(sizes))
    cluster.submit("--name", "printing", "--array", "1-6", *gated(after="seq {index} 200000"))
    cluster.submit("--name", "held", "--after", "calls", "--", "touch", "held-ran")
    started_pids(2)

    fill()
    Path("gate").touch()
    await_full(cluster)
    said = cluster("status", code=1)
    notice = (said.stdout + said.stderr).partition("is full")[2]
    assert "hoard" in notice, said
    assert "is full" in cluster("why", "held", code=None).stdout
    assert "hoard" in overview(url).partition("is full")[2]
    late = cluster.start("submit", "--name", "late", "--", "echo", "late")
    assert "is full" in late.stderr.readline()
    assert not Path("held-ran").exists()

    make_room()
    assert late.wait(60) == 0
    for job in "printing", "held", "late":
        cluster("wait", job)
    assert_same(cluster("logs", "hoard").stdout, seq(1, SOME))
    assert_same(cluster("logs", "printing").stdout, "".join(seq(n, 200_000) for n in range(1, 7)))
    assert cluster("logs", "late").stdout == "late\n"
    for size, future in zip(sizes, sortie.collect("calls", cluster.dir)):
        assert_same(future.result(60), random.Random(size).randbytes(size))
    assert sorted(line.split()[0] for line in lines(Path("starts"))) == list("123456")
    assert "storage" not in cluster.json("status")
    assert cluster.server_pid() == server
    wait_until(lambda: not drafts(cluster))


def test_a_disk_with_no_inode_for_the_first_output_counts_as_full(on_small_disk, small_disk):
    cluster = on_small_disk
    cluster("up", "--local-cpus", 1)
    small_disk.use_up_inodes()
    first = cluster.start("run", "echo", "first")
    await_full(cluster)
    small_disk.make_room()
    assert (first.wait(60), first.stdout.read()) == (0, "first\n"), first.stderr.read()


def test_cancel_and_forget_work_on_a_disk_that_output_has_filled(on_small_disk):
    cluster = on_small_disk
    cluster("up", "--local-cpus", 2)
    cluster.submit("--name", "long", *gated())
    (task,) = started_pids(1)
    finish(cluster, "old", MANY)
    cluster.submit("--name", "new", "--", "seq", MANY)
    await_full(cluster)

    cluster("cancel", "long")
    wait_until(lambda: not alive(task))
    cluster("forget", "old")
    cluster("wait", "new")
    assert_same(cluster("logs", "new").stdout, seq(1, MANY))
    assert job_states(cluster) == {"long": "canceled", "new": "done"}


def test_the_job_that_fills_the_disk_can_be_canceled_and_forgotten(on_small_disk, small_disk):
    cluster = on_small_disk
    cluster("up", "--local-cpus", 2)
    before = small_disk.used()
    cluster.submit("--name", "flood", "--array", "1-4", "--", "seq", MANY)
    await_full(cluster)
    cluster("cancel", "flood")
    wait_until(lambda: job_states(cluster) == {"flood": "canceled"})
    cluster("forget", "flood")
    wait_until(lambda: storage_state(cluster) is None and small_disk.used() < before + 4 * MB)
    assert cluster("run", "echo", "again").stdout == "again\n"


@pytest.mark.parametrize("stop", ["down", "kill"])
def test_a_cancel_and_a_forget_on_a_full_disk_outlast_a_restart(on_small_disk, small_disk, stop):
    cluster = on_small_disk
    cluster("up", "--local-cpus", 2)
    finish(cluster, "kept", 3)
    finish(cluster, "forgotten", 3)
    cluster.submit("--name", "canceled", *gated())
    (task,) = started_pids(1)
    overflow(cluster, small_disk)
    cluster("cancel", "canceled")
    cluster("forget", "forgotten")

    cluster("down") if stop == "down" else cluster.kill_server()
    cluster("up")
    wait_until(lambda: job_states(cluster)["canceled"] == "canceled")
    assert set(job_states(cluster)) == {"kept", "canceled", "printing"}

    small_disk.make_room()
    cluster("wait", "printing")
    assert_same(cluster("logs", "printing").stdout, seq(1, SOME))
    assert cluster("logs", "kept").stdout == "1\n2\n3\n"
    assert started_pids(1) == [task]
    assert not alive(task)
    wait_until(lambda: not drafts(cluster))


@pytest.mark.parametrize("fill", ["fill", "use_up_inodes"])
def test_a_cluster_comes_up_on_a_full_disk_so_that_forget_can_free_it(
    on_small_disk, small_disk, fill
):
    cluster = on_small_disk
    cluster("up", "--local-cpus", 1)
    finish(cluster, "old", MANY)
    cluster("down")
    getattr(small_disk, fill)()
    cluster("up")
    cluster("forget", "old")
    wait_until(lambda: small_disk.used() < small_disk.SIZE - 30 * MB)
    assert job_states(cluster) == {}


@pytest.mark.parametrize("what", ["result", "argument"])
def test_a_value_that_can_never_fit_fails_only_its_call(on_small_disk, small_disk, what):
    cluster, size = on_small_disk, small_disk.SIZE + 10 * MB
    cluster("up", "--local-cpus", 2)
    server = cluster.server_pid()
    pool = sortie.Executor(dir=cluster.dir)
    try:
        before = pool.submit(bytes, MB)
        stored = pool.options(lost_retries=0)  # its result may not stay on the node
        huge = stored.submit(bytes, size) if what == "result" else pool.submit(len, bytes(size))
        after = pool.submit(len, bytes(MB))
        assert str(cluster.dir) in str(huge.exception(60))
        assert (before.result(60), after.result(60)) == (bytes(MB), MB)
    finally:
        pool.kill()
    wait_until(lambda: storage_state(cluster) is None and not drafts(cluster))
    assert small_disk.used() < small_disk.SIZE / 2
    assert cluster.server_pid() == server


def up_with_blocks(cluster, **keys):
    pool = {"provider": "local", "cpus": 1, "poll": "1s", **keys}
    Path("site.yaml").write_text(json.dumps({"pools": {"p": pool}}))
    cluster("up", "--site", "site.yaml")


def block_states(cluster):
    return [block["state"] for block in ask(cluster, "blocks")]


def test_a_block_that_can_do_no_work_is_released_and_none_is_asked_for(on_small_disk, small_disk):
    cluster = on_small_disk
    up_with_blocks(cluster, idle="1s")
    cluster.submit("--name", "sweep", "--array", "1-3", *gated(after="seq {index} 200000"))
    started_pids(1)
    (worker,) = cluster.json("workers")
    small_disk.fill()
    Path("gate").touch()
    await_full(cluster)
    wait_until(lambda: not alive(worker["pid"]) and block_states(cluster) != ["running"])
    wait_until(lambda: block_states(cluster) == ["ended"])
    assert storage_state(cluster) == "full"

    small_disk.make_room()
    cluster("wait", "sweep")
    assert_same(cluster("logs", "sweep").stdout, "".join(seq(n, 200_000) for n in range(1, 4)))
    assert len(block_states(cluster)) == 2


@pytest.mark.parametrize("server", ["alive", "killed"])
def test_down_releases_blocks_when_no_byte_can_be_written(faulty_disk, on_faulty_disk, server):
    cluster = on_faulty_disk
    up_with_blocks(cluster, max_blocks=2)
    cluster.submit("--name", "sweep", "--array", "1-2", *gated(after="echo {index}"))
    tasks = started_pids(2)
    faulty_disk.exceed_quota()
    if server == "killed":
        cluster.kill_server()
    cluster("down")
    wait_until(lambda: not any(map(alive, tasks)) and not processes_with(str(cluster.dir)))

    faulty_disk.heal()
    Path("gate").touch()
    cluster("up")
    cluster("wait", "sweep")
    assert cluster("logs", "sweep").stdout == "1\n2\n"
    assert not drafts(cluster)


def test_forget_takes_no_argument_that_another_job_needs_after_a_restart(on_small_disk, small_disk):
    def size(data):
        Path("started").touch()
        while not os.path.exists("gate"):
            time.sleep(0.02)
        return len(data)

    cluster = on_small_disk
    cluster("up", "--local-cpus", 2)
    finish(cluster, "small", 1)
    with sortie.Executor(name="calls", dir=cluster.dir) as pool:
        pool.submit(size, os.urandom(3000))  # which shares a file with that job's output
        pool.detach()
    wait_until(Path("started").exists)
    cluster.kill_server()  # so that its result goes to another file
    cluster("up")
    cluster.submit("--name", "printing", "--shell", f"touch ready; {AFTER_FILL} seq {SOME}")
    wait_until(Path("ready").exists)
    small_disk.fill()
    Path("filled").touch()
    await_unrecorded(cluster, "printing")
    Path("gate").touch()
    await_unrecorded(cluster, "calls")
    time.sleep(TICKS)

    assert job_states(cluster) == {"small": "done", "calls": "running", "printing": "running"}
    assert "not yet recorded" in cluster("why", "calls").stdout
    cluster("wait", "small")
    assert "has not ended" in cluster("wait", "--timeout", "1s", "calls", code=124).stderr
    cluster("forget", "small")
    assert "run again" in cluster("down").stderr
    small_disk.make_room()
    cluster("up")
    assert sortie.collect("calls", cluster.dir)[0].result(60) == 3000


def test_forget_frees_the_arguments_of_a_script_that_was_killed(on_small_disk, small_disk):
    cluster = on_small_disk
    cluster("up", "--local-cpus", 1)
    cluster.submit("--name", "printing", "--shell", f"{AFTER_FILL} seq {SOME}")
    program = f"""if True:
        import os, sortie, time
        pool = sortie.Executor(name="calls", dir={str(cluster.dir)!r}).options(cpus=2)
        futures = [pool.submit(len, os.urandom(30_000)) for _ in range(600)]
        time.sleep(150)
    """
    cluster.started.append(script := subprocess.Popen([sys.executable, "-c", program]))
    wait_until(lambda: "calls" in job_states(cluster) and cluster.counts("calls")["waiting"] == 600)
    small_disk.fill()
    Path("filled").touch()
    await_unrecorded(cluster, "printing")
    await_full(cluster)

    bridges = Path(f"/proc/{script.pid}/task").glob("*/children")
    for pid in [script.pid, *(pid for path in bridges for pid in path.read_text().split())]:
        os.kill(int(pid), signal.SIGKILL)
    cluster("cancel", "calls")
    time.sleep(TICKS)
    cluster("forget", "calls")
    cluster("wait", "printing")
    assert_same(cluster("logs", "printing").stdout, seq(1, SOME))


def test_no_room_for_a_blocks_files_is_no_fault_of_its_pool(on_small_disk, small_disk):
    cluster = on_small_disk
    Path("site.yaml").write_text("pools: {p: {provider: local, cpus: 1}}")
    cluster("up", "--site", "site.yaml")
    small_disk.use_up_inodes()
    cluster.submit("--name", "first", "--", "true")
    await_full(cluster)
    small_disk.make_room()
    cluster("wait", "first")
    assert "failed" not in {block["state"] for block in cluster.json("blocks")}
