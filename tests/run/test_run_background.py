"""What a command leaves in the background ends before its task counts as done."""

import gzip
from pathlib import Path

import pytest
from running import run, script, shell, survivors

# It outlasts the quarter of a second for which a task's pipes are read after its exit.
SLOW = "sleep 0.5; cat"
BUSY = "end=$((${EPOCHREALTIME/./} + 500000)); while ((${EPOCHREALTIME/./} < end)); do :; done; cat"


def test_work_in_the_background_is_finished():
    script("slow", SLOW)
    script("busy", BUSY)
    Path("in").write_text("whole\n")
    ways = [
        "./slow < in > {} &",
        "cat in > >(./slow > {})",
        "nohup ./slow < in > {} 2>&1 &",
        "timeout 60 ./slow < in > {} 2>&1 & until kill -0 -- -$!; do :; done",
        "setsid ./busy < in > {} 2>&1 &",
    ]
    Path("commands").write_text(
        "".join(f"{way.replace('{}', f'out{i}')}\n" for i, way in enumerate(ways))
    )
    run(f"--local-cpus {len(ways)} --commands commands")
    assert [Path(f"out{i}").read_text() for i in range(len(ways))] == ["whole\n"] * len(ways)


@pytest.mark.parametrize("flags", ["", "--local-cpus 2 --ranks 2"])
def test_a_late_filter_keeps_its_output(flags):
    text = f"echo whole > >({SLOW} | gzip > $SORTIE_RANK.gz); echo printed > >({SLOW})"
    names = ["0.gz", "1.gz"] if flags else [".gz"]
    assert shell(flags, text).stdout == "printed\n" * len(names)
    assert {gzip.decompress(Path(name).read_bytes()) for name in names} == {b"whole\n"}


def test_a_job_that_stays_idle_fails_its_task_and_a_busy_one_meets_the_time_limit():
    Path("rows").write_text("text,limit\nsleep 600,1h\nyes,1s\n")
    flags = "--local-cpus 2 --each-row rows --time {limit}"
    said = run(flags, "sh", "-c", "$0 > /dev/null &", "{text}", code=1).stderr
    assert "it left sleep in the background" in said
    assert "past its time limit of 1s" in said
    assert not survivors()
