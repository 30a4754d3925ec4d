"""Where output goes, in what order, and how much of it."""

import os
import re
from pathlib import Path
from subprocess import PIPE

import pytest
from running import meet, run, shell

from harness import sortie


def test_the_streams_stay_apart_and_a_pipe_gets_no_bar():
    done = shell("--array 1-3", "echo out; echo err >&2")
    assert (done.stdout, done.stderr) == ("out\n" * 3, "err\n" * 3)


def test_a_lone_task_streams_live(background):
    text = "printf 'no line end'; until [ -e go ]; do sleep 0.02; done; echo ' yet'"
    process = background("--shell", text)
    assert process.stdout.read(11) == "no line end"
    Path("go").touch()
    assert (process.stdout.read(), process.wait()) == (" yet\n", 0)


def test_tasks_that_overlap_are_printed_whole():
    text = f"echo {{index}}; {meet(3)}; yes {{index}} | head -n 400000"
    done = shell("--local-cpus 3 --array 1-3", text)
    assert sorted(done.stdout[:: 2 * 400_001]) == ["1", "2", "3"]
    assert done.stdout == "".join(f"{i}\n" * 400_001 for i in done.stdout[:: 2 * 400_001])


def test_output_is_printed_when_its_task_ends(background):
    text = "[ {index} = 2 ] || until [ -e go ]; do sleep 0.02; done; echo {index}"
    process = background("--local-cpus", 2, "--array", "1-2", "--shell", text)
    assert process.stdout.readline() == "2\n"
    Path("go").touch()
    assert (process.stdout.read(), process.wait()) == ("1\n", 0)


def test_keep_order_holds_back_later_tasks():
    text = (
        "[ {index} = 4 ] || until [ -e $(({index} + 1)) ]; do sleep 0.02; done;"
        "[ {index} = 2 ] || echo {index}; touch {index}; [ {index} != 3 ]"
    )
    assert shell("--local-cpus 4 --array 1-4 --keep-order", text, code=1).stdout == "1\n3\n4\n"


@pytest.mark.parametrize("flags", ["", "--array 1-2"])
def test_binary_output_arrives_unchanged(flags):
    data = os.urandom(3_000_000)
    Path("data").write_bytes(data)
    assert run(flags, "cat", "data", text=False).stdout == data * (2 if flags else 1)


def test_paths_take_the_output_and_replace_old_files():
    Path("e1").write_text("old and longer\n")
    done = shell("--array 1-2 --stdout new/o{index} --stderr e{index}", "echo o{index}; echo e >&2")
    assert (done.stdout, done.stderr) == ("", "")
    assert [Path(p).read_text() for p in ("new/o1", "new/o2", "e1")] == ["o1\n", "o2\n", "e\n"]


def test_both_streams_may_share_a_path():
    done = shell("--stdout log --stderr ./log", "echo a; echo b >&2; echo c; false", code=1)
    assert Path("log").read_text() == "a\nb\nc\n"
    assert "its stderr is in ./log" in done.stderr


def test_the_paths_of_the_standard_streams_mean_the_tasks_own():
    text = "echo a; echo b >&2"
    assert shell("--stdout /dev/stdout --stderr /dev/stderr", text).stdout == "a\n"
    assert sorted(shell("--stderr /dev/stdout", text).stdout.split()) == ["a", "b"]
    shell("--stdout log --stderr /dev/stdout", text)
    assert Path("log").read_text() == "a\nb\n"


def test_run_fails_when_it_cannot_print():
    with open("/dev/full", "w") as full:
        done = run("", "echo", "lost", code=1, capture_output=False, stdout=full, stderr=PIPE)
    assert "no space left on device" in done.stderr


def test_a_path_that_cannot_be_written_fails_the_task():
    Path("file").touch()
    assert "cannot write the output" in run("--stdout file/out", "true", code=1).stderr


def test_a_full_disk_fails_the_task():
    done = run("--stdout /dev/full --max-output 1M", "echo", "lost", code=1)
    assert "no space left on device" in done.stderr


def test_max_output_keeps_the_head_and_the_tail_of_a_file():
    run("--max-output 2K --stdout out", "seq", 100_000)
    whole = "".join(f"{n + 1}\n" for n in range(100_000))
    kept = re.split(r"\n(?:\[sortie: .*--max-output.*\n){2}", Path("out").read_text())
    assert kept == [whole[:1024], whole[-1024:]]


def test_ten_thousand_printing_tasks_make_few_files():
    done = run("--dir state --array 1-10000 --keep-order", "echo", "task {index}")
    assert done.stdout.splitlines() == [f"task {n + 1}" for n in range(10_000)]
    assert len(list(Path().rglob("*"))) < 100
    assert sortie("logs", "--dir", "state", 1, 7777).stdout == "task 7777\n"
