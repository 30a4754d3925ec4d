"""However a task ends, its whole process tree goes with it."""

import os
import signal
from pathlib import Path

import pytest
from running import script, shell, survivors

from harness import alive, lines, wait_until

DESCENDANTS = 6


@pytest.fixture
def tree():
    """A program whose descendants leave its group, its environment and its ancestry."""
    script("leaf", "echo $$ >> pids; exec sleep 600")
    yield script(
        "tree",
        """echo $PPID > worker
        ./leaf &
        setsid ./leaf &
        setsid env -i ./leaf &
        (setsid ./leaf &)
        (env -i ./leaf &)
        (setsid env -i ./leaf &)
        wait""",
    )
    for pid in living():
        os.kill(pid, signal.SIGKILL)


def living():
    return [int(pid) for pid in lines(Path("pids")) if alive(pid)]


def await_trees(count):
    wait_until(lambda: len(lines(Path("pids"))) == count * DESCENDANTS)
    return living()


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


@pytest.mark.parametrize("flags", [[], ["--array", "1-9"], ["--ranks", 2]], ids=str)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=str)
def test_a_signal_to_run_ends_every_tree(background, tree, flags, number):
    process = background("--local-cpus", 2, *flags, tree)
    await_trees(2 if flags else 1)
    os.killpg(process.pid, number)
    assert process.wait() == 128 + number
    assert not living()
    assert not survivors()


def test_a_task_gets_sigterm_first_and_sigkill_if_it_stays(background):
    text = "trap 'echo warned' TERM; echo ready; while :; do sleep 600 & wait || :; done"
    process = background("--shell", text)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGINT)
    assert (process.stdout.read(), process.wait()) == ("warned\n", 130)
    assert not survivors()


def test_a_closed_pipe_ends_every_tree_though_none_prints_again(background, tree):
    process = background("--local-cpus", 2, "--array", "1-9", tree)
    await_trees(2)
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (141, "")
    assert not living()


@pytest.mark.parametrize("args", [["yes"], ["--array", "1-1000000", "echo", "y"]])
def test_head_ends_a_run_that_would_go_on(background, args):
    process = background(*args)
    assert process.stdout.readline() == "y\n"
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (141, "")
    assert not survivors()


def test_killing_run_ends_every_tree_and_clears_up(background, tree, monkeypatch):
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", os.path.abspath("tmp"))
    process = background("--local-workers", 2, "--local-cpus", 1, "--array", "1-9", tree)
    await_trees(2)
    process.kill()
    wait_until(lambda: not living() and not survivors())
    assert not os.listdir("tmp")


@pytest.mark.parametrize("victim", ["worker", "keeper"])
def test_killing_a_worker_ends_its_trees_and_the_task_runs_again(background, tree, victim):
    process = background("--shell", f"[ $SORTIE_ATTEMPT = 2 ] || exec {tree}; echo again")
    await_trees(1)
    worker = int(Path("worker").read_text())
    os.kill(worker if victim == "worker" else parent_of(worker), signal.SIGKILL)
    assert (process.stdout.read(), process.wait()) == ("again\n", 0)
    wait_until(lambda: not living())


def test_with_no_lost_retries_a_task_runs_at_most_once(background, tree):
    process = background("--lost-retries", 0, tree)
    await_trees(1)
    os.kill(int(Path("worker").read_text()), signal.SIGKILL)
    assert process.wait() == 1
    assert "worker" in process.stderr.read()
    assert len(lines(Path("pids"))) == DESCENDANTS


@pytest.mark.parametrize(("first", "limit"), [("tree", "1s"), ("quitter", "1h")])
def test_a_time_limit_or_an_exit_ends_the_tree_while_the_run_goes_on(
    background, tree, first, limit
):
    script("quitter", f"{tree} & until [ $(wc -l < pids) = {DESCENDANTS} ]; do sleep 0.02; done")
    script("second", "touch next; sleep 600")
    Path("rows").write_text(f"program,limit\n{first},{limit}\nsecond,1h\n")
    process = background(
        "--local-cpus", 1, "--each-row", "rows", "--time", "{limit}", "./{program}"
    )
    wait_until(Path("next").exists)
    wait_until(lambda: not living())
    assert process.poll() is None


def test_a_time_limit_finds_a_disguised_child_and_spares_a_neighbours(background, tree):
    script("stubborn", "trap '' TERM; echo $$ > stubborn.pid; exec sleep 600")
    Path("rows").write_text("program,limit\ntree,1h\nparent,1s\n")
    script("parent", "setsid env -i ./stubborn & wait")
    # A retry makes up for a first attempt that a busy machine did not let get far.
    background(
        "--local-cpus", 2, "--each-row", "rows", "--time", "{limit}", "--retries", 60, "./{program}"
    )
    neighbours = await_trees(1)
    (stubborn,) = wait_until(lambda: lines(Path("stubborn.pid")))
    wait_until(lambda: not alive(stubborn))
    assert living() == neighbours


def test_a_child_that_holds_the_output_open_does_not_hold_up_the_task():
    assert shell("", "setsid sleep 600 & echo done").stdout == "done\n"
    assert not survivors()


def test_unusual_tasks_among_brief_ones_keep_their_output_and_code_and_leave_nothing(background):
    unusual = {
        "head -c 300000 /dev/zero | tr '\\0' x; echo": "x" * 300_000,
        "echo -n early; sleep 0.1; echo late": "earlylate",
        "(sleep 0.05; echo behind) &": "behind",
        "echo failing; exit 7": "failing",
        "setsid sleep 600 >&- 2>&- & echo $! >> pids; echo daemon": "daemon",
    }
    commands = [command for one in unusual for command in [*["echo brief"] * 30, one]]
    Path("commands").write_text("\n".join([*commands, "until [ -e gone ]; do sleep 0.02; done"]))
    process = background("--local-cpus", 1, "--keep-order", "--commands", "commands")
    for command in commands:
        assert process.stdout.readline() == unusual.get(command, "brief") + "\n"
    wait_until(lambda: not living())
    Path("gone").touch()
    assert process.wait() == 1
    assert "code 7" in process.stderr.read()
