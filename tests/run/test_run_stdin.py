"""A lone task of `run` gets its standard input, and takes no more of it than in a shell."""

import hashlib
import os
import pty
import random
import socket
import subprocess
from pathlib import Path

import pytest
from running import run, shell

from harness import lines, wait_until

TWO_BY_TWO = "--local-workers 2 --local-cpus 2"
WAIT = "echo >> starts; until [ -e gate ]; do sleep 0.02; done"


def bash(text, prefix):
    """Runs shell text in which $RUN stands before some commands."""
    done = subprocess.run(
        ["bash", "-c", text],
        env={**os.environ, "RUN": prefix},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    return done.returncode, done.stdout


def data(size):
    """Writes random bytes to the file `data`, and returns what md5sum prints for them."""
    content = random.Random(size).randbytes(size)
    Path("data").write_bytes(content)
    return f"{hashlib.md5(content).hexdigest()}  -\n"


@pytest.mark.parametrize("where", ["local", "standing"])
def test_stdin_is_read_as_in_bash(cluster, where):
    if where == "standing":
        cluster("up")
    data(3_000_000)
    Path("list").write_text("a\nb\nc\n")
    text = """
        $RUN md5sum < data
        cat data | $RUN md5sum
        cat data | $RUN md5sum /dev/stdin
        cp data gone; (rm gone; $RUN head -c 70000 | md5sum; md5sum) < gone
        : | $RUN wc -c
        yes | $RUN head -1
        $RUN head -c 5 < /dev/zero | od -c
        while read x; do $RUN echo "file $x"; done < list
        cat list | while read x; do $RUN echo "pipe $x"; done
        { $RUN head -1; $RUN head -1; echo rest; cat; } < list
        cat list | { $RUN bash -c 'read x; echo "took $x"'; cat; }
        cat data | { $RUN head -c 2000000 | md5sum; md5sum; }
        cat list | $RUN bash -c 'read x; $RUN cat; echo "before them $x"'
        $RUN perl -e '<STDIN>; seek STDIN, 0, 0 or die; print <STDIN>' < list
    """
    expected = bash(text, "")
    assert expected[0] == 0
    flags = f"--dir {cluster.dir}" if where == "standing" else "--local-cpus 2"
    text = text.replace("read x; $RUN cat", "read x; sortie run cat")
    assert bash(text, f"sortie run {flags} --") == expected


def test_an_open_pipe_or_socket_is_passed_on_and_does_not_keep_run(background):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert run("", "echo", "done", stdin=theirs).stdout == "done\n"
        ours.sendall(b"one\ntwo\n")
        assert shell("", "read x; echo $x", stdin=theirs).stdout == "one\n"
        assert theirs.recv(100) == b"two\n"
    process = background("--shell", "read x; echo $x; read x; echo $x", stdin=subprocess.PIPE)
    for word in ("ping\n", "pong\n"):
        process.stdin.write(word)
        process.stdin.flush()
        assert process.stdout.readline() == word
    assert process.wait() == 0


def test_what_is_typed_at_a_terminal_stays_there():
    ours, theirs = pty.openpty()
    os.write(ours, b"next command\n")
    assert run("", "wc", "-c", stdin=theirs).stdout == "0\n"
    assert os.read(theirs, 100) == b"next command\n"
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("launcher", ["pmi", "hydra", "openmpi", "script"])
def test_rank_0_gets_the_input(launcher):
    text = "echo $SORTIE_RANK $(wc -l)"
    if launcher == "script":
        text = f"read first; $SORTIE_MPIEXEC bash -c '{text}'"
    given = "x\n" * (100_000 + (launcher == "script"))
    done = shell(f"{TWO_BY_TWO} -n 3 --mpi {launcher}", text, input=given)
    assert sorted(done.stdout.splitlines()) == ["0 100000", "1 0", "2 0"]


def test_a_later_attempt_gets_the_whole_input_or_fails():
    text = "[ $SORTIE_ATTEMPT = 2 ] || { head -c -1000 > /dev/null; exit 1; }; md5sum"
    digest = data(2_000_000)
    assert bash(f"cat data | $RUN '{text}'", "sortie run --retries 1 --shell") == (0, digest)
    digest = data(18_000_000)
    assert bash(f"$RUN '{text}' < data", "sortie run --retries 1 --shell") == (0, digest)
    done = run("--retries 1 --shell", text, input=Path("data").read_bytes(), text=False, code=1)
    assert done.stdout == b""
    assert b"an earlier attempt has used the input up" in done.stderr


def test_input_goes_on_through_a_restart_of_the_server(cluster):
    cluster("up")
    digest = data(3_000_000)
    with subprocess.Popen(["cat", "data"], stdout=subprocess.PIPE) as cat:
        text = f"{{ head -c 1000000; {WAIT}; cat; }} | md5sum"
        process = cluster.start("run", "--shell", text, stdin=cat.stdout)
        wait_until(lambda: lines(Path("starts")))
        cluster.kill_server()
        Path("gate").touch()
        cluster("up")
        assert (process.communicate()[0], process.returncode) == (digest, 0)


def test_retry_and_resume_never_pass_with_a_lost_input(cluster):
    cluster("up")
    command = ["--shell", "[ -e mended ] || exit 3; wc -l"]
    Path("list").write_text("a\nb\nc\n")
    cluster("run", *command, input="a\nb\n", code=3)
    with open("list") as file:
        cluster("run", *command, stdin=file, code=3)
    Path("mended").touch()

    cluster("retry", "1")
    assert "lost when the `sortie run` that started" in cluster("wait", "1", code=1).stderr
    resumed = cluster("run", "--resume-failed", "--name", "1", code=1)
    assert "lost when the `sortie run` that started" in resumed.stderr
    assert resumed.stdout == ""
    assert cluster("run", "--resume-failed", *command, input="a\nb\n").stdout == "2\n"

    cluster("retry", "2")
    cluster("wait", "2")
    assert cluster("logs", "2").stdout == "3\n"
    assert cluster("run", "--resume", *command).stdout == "0\n"


def test_a_resumed_run_never_gives_the_result_of_another_input(cluster):
    cluster("up")
    for text in ("a\n", "b\n"):
        assert cluster("run", "--resume", "cat", input=text).stdout == text
    for text, resumed in (("a\n", False), (None, True), ("longer\n", False)):
        if text:
            Path("in").write_text(text)
        with open("in") as file:
            done = cluster("run", "--resume", "sort", stdin=file)
        assert (done.stdout, "resuming" in done.stderr) == (Path("in").read_text(), resumed)


def test_an_input_that_the_task_does_not_read_leaves_it_the_same_work(cluster):
    cluster("up")
    for options in ({}, {"input": ""}, {}):
        cluster("run", "--resume", "--shell", "echo >> ran", **options)
    assert Path("ran").read_text() == "\n"


def test_tasks_that_get_no_input_fail_if_they_read_one_that_was_given(cluster):
    cluster("up")
    Path("list").write_text("a\nb\n")
    array = f"sortie run --dir {cluster.dir} --array 1-2 --"
    assert bash("$RUN wc -l < list", array) == (1, "")
    slow = "until [ -e gate ]; do sleep 0.02; done | $RUN --shell 'touch gate; wc -l'"
    assert bash(slow, array.removesuffix("--")) == (1, "")
    job = cluster.submit("wc", "-l", input="a\nb\n")
    assert "only the single task of a `sortie run`" in cluster("wait", job, code=1).stderr

    loop = "while read x; do $RUN echo $x; done"
    assert bash(f"{loop} < list; cat list | {loop}", array) == (0, "a\na\nb\nb\n" * 2)
    submit = f"sortie submit --dir {cluster.dir} --"
    jobs = bash("while read x; do $RUN wc -l; done < list", submit)[1].split()
    assert len(jobs) == 2
    for job in jobs:
        cluster("wait", job)
