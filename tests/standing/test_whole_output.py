"""Output that a client reads arrives whole, and whoever reads a log that was cut is told."""

import hashlib
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

import sortie as package
from harness import lines, sortie, start, wait_until

MIB = 1 << 20


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def digest(stream):
    total = hashlib.sha256()
    while data := stream.read(MIB):
        total.update(data)
    return total.hexdigest()


def digest_of(text):
    with subprocess.Popen(["bash", "-c", text], stdout=subprocess.PIPE) as reference:
        return digest(reference.stdout)


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def bytes_written(pid):
    return int(re.search(r"wchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[1])


def size_of(directory):
    """Leaves out the reserve, whose size is fixed."""
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return sum(path.stat().st_size for path in files if path.name != "reserve")


def await_blocked(pid):
    """Returns once a process has stood in a write to a full pipe for several looks in a row."""
    seen = []

    def blocked():
        seen.append(bytes_written(pid))
        return seen[-1] > MIB and seen[-8:] == seen[-1:] * 8

    wait_until(blocked)


@pytest.mark.parametrize("flags", [[], ["--array", "1-2"]])
def test_output_past_the_default_limit_arrives_whole(flags):
    text = "seq 1000; head -c 110M /dev/zero; seq 1000"
    process = start("run", *flags, "--shell", text, text=False)
    assert digest(process.stdout) == digest_of(f"{text}; {text}" if flags else text)
    assert (process.communicate()[1], process.returncode) == (b"", 0)


def test_the_output_of_a_shell_future_arrives_whole():
    with package.Executor() as pool:
        long = pool.shell("head -c 110M /dev/zero; echo end")
        binary = pool.shell(r"printf 'a\377b'")
        assert (len(long.result().stdout), long.result().stdout[-4:]) == (110 * MIB + 4, "end\n")
        assert os.fsencode(binary.result().stdout) == b"a\xffb"


@pytest.mark.plain_binary
def test_a_lone_task_waits_for_its_reader_and_fills_neither_disk_nor_memory(cluster):
    cluster("up", "--local-cpus", 1)
    text = "echo $$ $PPID > pids; exec yes"
    process = cluster.start("run", "--max-output", "20K", "--shell", text, text=False)
    printer, worker = wait_until(lambda: lines(Path("pids")))[0].split()
    for _ in range(300):
        assert process.stdout.read(MIB) == b"y\n" * (MIB // 2)
    await_blocked(printer)
    assert bytes_written(printer) < 340 * MIB
    held = [fd.stat().st_size for fd in Path(f"/proc/{worker}/fd").iterdir() if fd.is_file()]
    assert sum(held) + size_of(cluster.dir) < 4 * MIB
    for pid in (worker, process.pid, cluster.server_pid()):
        assert peak_memory(pid) < 250 * MIB

    cluster("cancel", 1)  # a task that is held back can still be ended
    cluster("wait", 1, code=1)
    process.kill()


def test_live_output_goes_on_whole_through_a_restart_of_the_server(cluster):
    cluster("up", "--local-cpus", 1)
    text = "seq 12000000"
    process = cluster.start("run", "--max-output", "1M", "--shell", text, text=False)
    head = process.stdout.read(30 * MIB)
    cluster.kill_server()
    cluster("up")
    whole = head + process.stdout.read()
    assert (hashlib.sha256(whole).hexdigest(), process.wait()) == (digest_of(text), 0)

    log = cluster("logs", 1, code=1)
    assert "of the output is missing" in log.stderr
    assert log.stdout.startswith("1\n2\n")
    assert log.stdout.endswith("\n11999999\n12000000\n")


def test_no_more_tasks_start_while_their_reader_is_far_behind(cluster):
    cluster("up", "--local-cpus", 1)
    process = cluster.start("run", "--array", "1-8", "--shell", "head -c 60M /dev/zero", text=False)
    wait_until(lambda: "has yet to read" in cluster("why", 1, code=None).stdout)
    assert cluster.counts(1)["waiting"] >= 2
    assert digest(process.stdout) == digest_of("head -c 480M /dev/zero")
    assert process.wait() == 0


def test_whoever_reads_a_cut_log_is_told(cluster):
    cluster("up", "--local-cpus", 1)
    text = "[ {index} = 2 ] || seq 100000; echo end {index}"
    job = cluster.submit("--max-output", "2K", "--array", "1-2", "--shell", text)
    cluster("wait", job)
    for arguments in ([], ["--follow"], [1]):
        log = cluster("logs", job, *arguments, code=1)
        assert "573K of the output is missing" in log.stderr
        assert log.stdout.endswith("100000\nend 1\n" if arguments == [1] else "end 1\nend 2\n")
    assert cluster("logs", job, 2).stdout == "end 2\n"


@pytest.mark.plain_binary
def test_a_log_that_nobody_reads_costs_only_its_limit(cluster):
    cluster("up", "--local-cpus", 1)
    cluster("wait", cluster.submit("--max-output", "20K", "--", "head", "-c", "300M", "/dev/zero"))
    assert size_of(cluster.dir) < 4 * MIB
    assert peak_memory(cluster.json("workers")[0]["pid"]) < 150 * MIB


FLAKY = "echo start $SORTIE_ATTEMPT; [ $SORTIE_ATTEMPT = 2 ]"


def test_a_file_or_a_pipe_is_left_with_the_last_attempts_output():
    assert sortie("run", "--retries", 1, "--shell", FLAKY).stdout == "start 2\n"
    Path("out").write_text("before\n")
    with open("out", "a") as out:
        sortie("run", "--retries", 1, "--shell", FLAKY, capture_output=False, stdout=out)
    assert lines(Path("out")) == ["before", "start 2"]


def test_a_long_output_streams_in_spite_of_retries():
    process = start("run", "--retries", 1, "yes")
    assert process.stdout.readline() == "y\n"
    process.stdout.close()
    assert process.wait() == 128 + signal.SIGPIPE
    process.stderr.close()


def test_a_log_of_both_streams_shows_every_attempt():
    streams = {"capture_output": False, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    assert sortie("run", "--retries", 1, "--shell", FLAKY, **streams).stdout == "start 1\nstart 2\n"


@pytest.mark.parametrize(("first", "code"), [("same", 0), ("$SORTIE_ATTEMPT", 1)])
def test_a_pipe_never_passes_two_attempts_for_one(cluster, first, code):
    cluster("up", "--local-cpus", 1)
    text = f"echo {first}; [ $SORTIE_ATTEMPT = 2 ] || sleep 1000; echo rest"
    process = cluster.start("run", "--shell", text)
    head = process.stdout.readline()
    os.kill(cluster.json("workers")[0]["pid"], signal.SIGKILL)
    rest, errors = process.communicate()
    assert process.returncode == code
    if code:
        assert "not the output of any one attempt" in errors
    else:
        assert head + rest == "same\nrest\n"


def test_the_output_of_a_task_with_checkpoints_is_that_of_all_its_attempts():
    flags = ["--retries", 1, "--checkpoint", "USR1@1s"]
    done = sortie("run", *flags, "--array", "1-2", "--shell", FLAKY)
    assert done.stdout == "start 1\nstart 2\n" * 2
    assert sortie("run", *flags, "--shell", FLAKY).stdout == "start 1\nstart 2\n"
    sortie("run", *flags, "--stdout", "out", "--shell", FLAKY)
    assert lines(Path("out")) == ["start 1", "start 2"]
