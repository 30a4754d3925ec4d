"""`status --watch`, on a terminal and in a pipe."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import termios
from pathlib import Path

import pytest

from harness import gated, wait_until


class Screen:
    """Runs `status --watch` on a terminal, and reads its last whole frame."""

    def __init__(self, cluster, *args):
        self.ours, theirs = pty.openpty()
        self.raw = b""
        self.resize(24, 100)
        self.process = cluster.start(
            *("status", "--watch", *args),
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env={**os.environ, "TERM": "xterm"},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)

    def resize(self, rows, columns):
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def frame(self):
        with contextlib.suppress(OSError):  # raised once the other end has closed
            while select.select([self.ours], [], [], 0)[0]:
                self.raw += os.read(self.ours, 4096)
        frames = re.findall(rb"\x1b\[H(?:\x1b\[2J)?(.*?)\x1b\[J", self.raw, re.S) or [b""]
        return frames[-1].decode().replace("\x1b[K\r\n", "\n")

    def await_frame(self, pattern):
        return wait_until(lambda: re.search(pattern, self.frame())).string


@pytest.fixture
def up(cluster):
    cluster("up", "--local-cpus", 2)
    return cluster


def test_a_terminal_follows_the_cluster_through_a_resize_and_a_restart(up):
    screen = Screen(up)
    screen.await_frame("There are no jobs")
    up.submit("--name", "sweep", "--array", "1-6", *gated(before="[ {index} -gt 2 ] || exit 0"))
    for _ in range(6):
        up.submit("--after", "sweep", "true")
    frame = screen.await_frame(
        r"(?s)1 +sweep +running +\[#{4}-{8}\] +2/6 +2 +0 +[\d.]+/[sh].*Job 7"
    )
    assert "1 worker, 2 of 2 cores busy" in frame
    assert "Job 2 waits for job 1 (sweep).\n" in frame

    screen.resize(8, 40)
    rows = screen.await_frame(r"… and \d more").splitlines()
    assert len(rows) < 8
    assert max(map(len, rows)) < 40

    screen.resize(24, 100)
    up.kill_server()
    screen.await_frame("Not live: no server is running")
    up("up")
    Path("gate").touch()
    assert "Not live" not in screen.await_frame(r"sweep +done +\[#{12}\] +6/6")
    os.write(screen.ours, b"\x03")
    assert screen.process.wait() == -signal.SIGINT
    assert set(re.findall(rb"\x1b\[(\??\d*\w)", screen.raw)) == {b"H", b"2J", b"K", b"J"}
    os.close(screen.ours)


def test_the_watch_of_a_job_ends_with_it_and_a_pipe_gets_only_changes(up):
    job = up.submit("--array", "1-2", *gated(after="echo broke >&2; exit 3"))
    up.await_count(job, "running", 2)
    screen = Screen(up, job)
    text, objects = (up.start("status", job, "--watch", *more) for more in ([], ["--json"]))
    unread = up.start("status", "--watch")
    assert json.loads(objects.stdout.readline())["state"] == "running"
    assert "2 of 2 cores busy" in text.stdout.readline()
    assert unread.stdout.readline()
    unread.stdout.close()
    unread.stdout = None
    assert unread.wait(60) == 0
    screen.await_frame("Job 1 is running: it has 2 tasks running")

    Path("gate").touch()
    assert json.loads(objects.stdout.readlines()[-1])["state"] == "failed"
    rest = text.stdout.read()
    assert "\x1b" not in rest
    assert rest.count(" 0/2   2 ") == 1
    assert "    | broke\n" in rest
    assert "`sortie retry 1`" in screen.await_frame(r"\| broke\nNext")
    assert [process.wait() for process in (text, objects, screen.process)] == [0, 0, 0]
    os.close(screen.ours)
    assert "there is no job 9" in up("status", 9, "--watch", code=2).stderr


def test_long_names_give_way_to_the_figures(up):
    text = gated(before="[ {index} -gt 2 ] || exit 0")
    job = up.submit("--name", "n" * 115, "--array", "1-2000", *text)
    up.await_count(job, "done", 2)
    screen = Screen(up)
    screen.resize(24, 80)
    screen.await_frame(
        r"RATE +LEFT\n1 +n+… +running +\[-{6,8}\] +2/2,000 +2 +0 +[\d.]+/[sh] +\S+\n"
    )
    screen.process.terminate()
    screen.process.wait()
    os.close(screen.ours)
    assert f" {'n' * 31}…  running" in up("status").stdout
