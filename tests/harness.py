"""Drives the real binary from tests."""

import collections
import json
import os
import signal
import subprocess
import time
from pathlib import Path
from types import MappingProxyType

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".tools"  # what tests/all installs
# What to put before a program that might report to its makers: it then has only loopback.
OFFLINE = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
OFFLINE += ["sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"', "-"]

Traffic = collections.namedtuple("Traffic", "sent received")


def wait_until(condition, seconds=60):
    """Returns the first true value of condition(). It asks ever less often, to spare the cores."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still not so after {seconds} s"
        time.sleep(min(0.01 + waited / 5, 0.25))
    return value


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def processes_with(text):
    """Lists the live processes whose arguments or environment hold the text, such as a tmp_path."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            words = (entry / "cmdline").read_bytes() + (entry / "environ").read_bytes()
        except OSError:
            continue
        if os.fsencode(text) in words and int(entry.name) != os.getpid():
            found.append(int(entry.name))
    return found


def lines(path):
    """The lines that tasks have appended to a file so far."""
    return path.read_text().splitlines() if path.exists() else []


def sortie(*args, code=0, prefix=(), **options):
    """Runs one command to its end, and checks its exit code unless that is None."""
    options = {"text": True, "timeout": 120, "capture_output": True, **options}
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run([*map(str, prefix), "sortie", *map(str, args)], check=False, **options)
    assert code is None or done.returncode == code, f"exit {done.returncode}: {done.stderr}"
    return done


def start(*args, prefix=(), **options):
    """Starts one command, in a session of its own."""
    pipe = subprocess.PIPE
    options = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe, "text": True, **options}
    command = [*map(str, prefix), "sortie", *map(str, args)]
    return subprocess.Popen(command, start_new_session=True, **options)


class Cluster:
    """A standing cluster. Prefix is what runs a command on its login host."""

    def __init__(self, directory, prefix=()):
        self.dir = directory
        self.prefix = prefix
        self.started = []

    def __call__(self, command, *args, **options):
        options.setdefault("prefix", self.prefix)
        return sortie(command, "--dir", self.dir, *args, **options)

    def start(self, command, *args, **options):
        options.setdefault("prefix", self.prefix)
        self.started.append(start(command, "--dir", self.dir, *args, **options))
        return self.started[-1]

    def json(self, *args):
        return json.loads(self(*args, "--json").stdout)

    def submit(self, *args, **options):
        return self("submit", *args, **options).stdout.strip()

    def counts(self, job):
        return self.json("status", job)["counts"]

    def await_count(self, job, state, count):
        wait_until(lambda: self.counts(job)[state] >= count)

    def add_worker(self, *args, **options):
        """Returns the keeper's process, and the worker as `workers` lists it."""
        known = {worker["id"] for worker in self.json("workers")}
        keeper = self.start("worker", *args, **options)
        joined = wait_until(lambda: [w for w in self.json("workers") if w["id"] not in known])
        return keeper, joined[0]

    def server_pid(self):
        return json.loads((self.dir / "access.json").read_text())["pid"]

    def kill_server(self):
        pid = self.server_pid()
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not alive(pid))

    def close(self):
        self("down", code=None)
        for process in self.started:
            process.terminate()
            process.send_signal(signal.SIGCONT)
            process.communicate(timeout=30)


class Lab:
    """A real Slurm cluster of a login host and some nodes. tests/lab/slurm says what it has."""

    SCRIPT = ROOT / "tests" / "lab" / "slurm"
    # The Debian release that has each version. The tests take the first unless they ask for all.
    SUITES = MappingProxyType({"24.11": "trixie", "22.05": "bookworm"})

    def __init__(self, directory, version="24.11"):
        self.dir = directory
        self.version = version

    def do(self, action, *args):
        command = [self.SCRIPT, action, self.dir, *map(str, args)]
        env = {**os.environ, "LAB_SLURM_SUITE": self.SUITES[self.version]}
        subprocess.run(command, check=True, timeout=900, env=env)

    def on(self, host):
        """What to put before a command to run it on a host, or on USER@HOST."""
        return [self.SCRIPT, "on", self.dir, host]

    def traffic(self, host):
        """The bytes that the kernel has counted at a host's two links."""
        listing = subprocess.check_output([*self.on(host), "cat", "/proc/net/dev"], text=True)
        links = [row for row in map(str.split, listing.splitlines()) if row[0] in ("eth0:", "ib0:")]
        return Traffic(sum(int(row[9]) for row in links), sum(int(row[1]) for row in links))


def gated(before="", after=""):
    """Flags of a task that notes its start in `starts`, and ends when `gate` exists."""
    wait = "until [ -e gate ]; do sleep 0.02; done"
    note = 'echo "$SORTIE_INDEX $$" >> starts'
    return ["--shell", "; ".join(filter(None, [before, note, wait, after]))]
