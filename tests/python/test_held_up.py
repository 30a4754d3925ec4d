"""A script waits while the server takes no more, and a value that cannot be stored fails alone."""

import os
import shutil
import signal
import subprocess

import pytest

import sortie
from harness import lines, wait_until

# Each way notes how many items of 30 KB the script has made, and it makes 150 MB.
FAST_SCRIPT = """
    import os, sys, time, sortie

    def items():
        for number in range(5000):
            print(file=made, flush=True)
            yield os.urandom(30_000)

    made = open(sys.argv[2], "w")
    with sortie.Executor(dir=sys.argv[1]) as pool:
        print("open", flush=True)
        while not os.path.exists("go"):
            time.sleep(0.01)
        if sys.argv[2] == "submit":
            sizes = [f.result() for f in [pool.submit(len, item) for item in items()]]
        elif sys.argv[2] == "map":
            sizes = pool.map(len, items())
        else:
            sizes = pool.map(lambda row: len(row["data"]), ({"data": each} for each in items()))
        print(sum(sizes))
"""


def test_a_fast_script_waits_says_why_and_goes_on_or_is_interrupted(cluster, scripts, tmp_path):
    cluster("up", "--local-cpus", 2)
    ways = ["submit", "map", "map of rows"]
    started = [scripts.start(FAST_SCRIPT, cluster.dir, way) for way in ways]
    assert [script.stdout.readline() for script in started] == ["open\n"] * 3
    cluster.kill_server()
    (tmp_path / "go").touch()
    for script in started:
        assert any("waiting for the server to accept" in line for line in script.stderr)
    for way in ways:
        assert len(lines(tmp_path / way)) < 2500

    os.killpg(started[0].pid, signal.SIGINT)
    cluster("up")
    assert "KeyboardInterrupt" in started[0].communicate(timeout=60)[1]
    for script in started[1:]:
        assert script.communicate(timeout=120)[0] == "150000000\n"


def test_a_long_map_keeps_its_order_and_its_failures(monkeypatch):
    monkeypatch.setattr("sortie._client.maps.items._HELD_BYTES", 20_000)
    items = (bytes(50_000 if n == 7 else 3000 + n) for n in range(40))
    with sortie.Executor(local_cpus=2) as pool:
        results = pool.map(lambda item: len(item) + 0 // (len(item) - 3020), items)
        assert [next(results) for _ in range(20)] == [
            50_000 if n == 7 else 3000 + n for n in range(20)
        ]
        with pytest.raises(ZeroDivisionError):
            next(results)


def test_a_done_callback_may_submit_while_the_server_is_away(cluster, gate, monkeypatch):
    monkeypatch.setattr("sortie._client.job.backpressure.WINDOW_BYTES", 1000)
    monkeypatch.setattr("sortie._client.job.backpressure._SILENT_SECONDS", 0.01)
    cluster("up", "--local-cpus", 1)
    later = []

    def submit_more(_):
        cluster.kill_server()
        later.extend(pool.submit(abs, -n) for n in range(100))

    with sortie.Executor(dir=cluster.dir) as pool:
        pool.submit(gate.hold).add_done_callback(submit_more)
        gate.open()
        wait_until(lambda: len(later) == 100)
        cluster("up")
        assert [future.result() for future in later] == list(range(100))


def test_tasks_can_be_ended_while_an_upload_is_held_up(on_faulty_disk, faulty_disk, gate):
    on_faulty_disk("up", "--local-cpus", 1)
    with sortie.Executor(dir=on_faulty_disk.dir) as pool:
        running, waiting = pool.submit(gate.hold), pool.submit(abs, -1)
        wait_until(lambda: gate.pids() and on_faulty_disk.counts(pool.job_id)["waiting"])
        faulty_disk.hang(on_faulty_disk.dir / "blobs")
        large = bytes(100_000)
        held = pool.submit(lambda: len(large))
        wait_until(faulty_disk.held)
        waiting.cancel()
        wait_until(waiting.cancelled)
        sortie.kill([running])
        wait_until(running.cancelled)
        faulty_disk.release()
        assert held.result() == len(large)


@pytest.fixture
def small_disk(cluster):
    if os.geteuid() != 0:
        pytest.skip("mounting a small disk needs root")
    cluster.dir.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", cluster.dir], check=True)
    cluster("up", "--local-cpus", 2)
    yield cluster
    cluster("down", code=None)
    subprocess.run(["umount", "--lazy", cluster.dir], check=True)


def drafts(cluster):
    return list((cluster.dir / "blobs").rglob(".*"))


def test_a_value_that_can_never_fit_fails_only_its_calls(small_disk):
    huge = bytes(50 << 20)
    with sortie.Executor(dir=small_disk.dir) as pool:
        argument, function = pool.submit(len, huge), pool.submit(lambda: len(huge))
        dependent, other = pool.submit(abs, argument), pool.submit(len, bytes(1 << 20))
        for future in argument, function:
            with pytest.raises(sortie.TaskError, match="cannot send a value of 50"):
                future.result()
        with pytest.raises(sortie.DependencyError, match="cannot send a value of 50"):
            dependent.result()
        assert other.result() == 1 << 20
        assert not drafts(small_disk)

        subprocess.run(["mount", "-o", "remount,size=400m", small_disk.dir], check=True)
        assert pool.submit(len, huge).result() == len(huge)


def fill(folder):
    subprocess.run(["dd", "if=/dev/zero", f"of={folder}/filler", "bs=1M"], capture_output=True)


LARGE_SCRIPT = """
    import os, sys, time, sortie

    with sortie.Executor(dir=sys.argv[1], local_cpus=2) as pool:
        pool.submit(abs, 1).result()
        print("open", flush=True)
        while not os.path.exists("go"):
            time.sleep(0.01)
        print(pool.submit(len, bytes(5 << 20)).result())
"""


@pytest.mark.parametrize("embedded", [False, True])
def test_a_large_argument_waits_for_room_and_says_why(small_disk, scripts, tmp_path, embedded):
    directory = small_disk.dir / "run" if embedded else small_disk.dir
    script = scripts.start(LARGE_SCRIPT, directory)
    assert script.stdout.readline() == "open\n"
    fill(small_disk.dir)
    (tmp_path / "go").touch()
    assert any("is full" in line for line in script.stderr)
    (small_disk.dir / "filler").unlink()
    assert script.communicate(timeout=60)[0] == f"{5 << 20}\n"
    assert not list(directory.glob("blobs/*/.*"))


def test_the_arguments_of_ended_calls_make_room_for_the_next(small_disk):
    with sortie.Executor(dir=small_disk.dir) as pool:
        futures = [pool.submit(len, os.urandom(8 << 20)) for _ in range(10)]
        assert [future.result(60) for future in futures] == [8 << 20] * 10


def test_a_purged_result_fails_its_future(cluster):
    cluster("up", "--local-cpus", 1)
    with sortie.Executor(dir=cluster.dir, name="kept") as pool:
        pool.submit(bytes, 100_000)
        pool.submit(abs, -1)
    shutil.rmtree(cluster.dir / "blobs")
    large, small = sortie.collect("kept", cluster.dir)
    with pytest.raises(sortie.TaskError, match="the value is gone"):
        large.result()
    assert small.result() == 1
