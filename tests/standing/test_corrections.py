"""A corrected input gives new values to the tasks that are not done, and to no others."""

from pathlib import Path

import pytest

from harness import lines, sortie, start, wait_until

SHEET = "name,size\na,1.50\nb,bad\nc,3\nd,bad\n"
WORK = [
    "--each-row",
    "in.csv",
    "--shell",
    "echo {name} >> starts; [ {size} != bad ] && echo {size}",
]


@pytest.fixture
def sheet(cluster):
    Path("in.csv").write_text(SHEET)
    return Path("in.csv")


def starts():
    return "".join(sorted(lines(Path("starts"))))


def test_corrections_outlast_a_restart(cluster, sheet):
    cluster("up")
    cluster("run", *WORK, code=1)
    sheet.write_text("Sizes\nname;size\na;1.5\nb;2\nc;3\nd;bad\n")
    said = cluster("retry", 1, "--each-row", sheet).stdout
    assert said == "2 tasks of job 1 will run again, 1 with corrected values\n"
    cluster("wait", 1, code=1)
    for _ in ("the record", "the snapshot"):
        cluster.kill_server()
        cluster("up")
        assert [task["item"] for task in cluster.json("tasks", 1)] == [
            "a,1.50",
            "b,2",
            "c,3",
            "d,bad",
        ]

    sheet.write_text("name,size\na,1.50\nb,2\nc,3\nd,4\n")
    resumed = cluster("run", "--resume-failed", *WORK)
    assert sorted(resumed.stdout.split()) == ["1.50", "2", "3", "4"]
    assert cluster("logs", 1).stdout == "1.50\n2\n3\n4\n"
    assert starts() == "abbcddd"


def test_a_file_that_is_not_the_jobs_own_changes_nothing(cluster, sheet):
    cluster("up")
    cluster("run", *WORK, code=1)
    for flag, text, complaint in [
        (
            "--each-row",
            SHEET.replace("c,3", "c,4"),
            "is done with (c,3), and the input now has (c,4)",
        ),
        ("--each-row", SHEET.replace("b,bad\n", ""), "has 4 tasks, and in.csv now makes 3"),
        ("--each-row", SHEET.replace("size", "mass"), "keep the header as it was"),
        ("--each-line", SHEET, "made by --each-row; give that in place of --each-line"),
    ]:
        sheet.write_text(text)
        assert complaint in cluster("retry", 1, flag, sheet, code=2).stderr
    assert cluster.counts(1)["failed"] == 2
    assert starts() == "abcd"


def test_a_kept_run_is_found_again_after_its_input_has_changed(sheet):
    said = sortie("run", "--resume", *WORK, code=1).stderr
    assert "correct in.csv, and repeat this command with --resume-failed" in said

    sheet.write_text(SHEET.replace("b,bad\n", ""))
    said = sortie("run", "--resume-failed", *WORK, code=2).stderr
    assert "do not add or delete any. To run every task anew, leave out --resume-failed" in said

    sheet.write_text(SHEET.replace("bad", "2"))
    whole = ["1.50", "2", "2", "3"]
    assert sorted(sortie("run", "--resume-failed", *WORK).stdout.split()) == whole
    assert sorted(sortie("run", "--resume", *WORK).stdout.split()) == whole
    assert starts() == "abbcdd"

    sheet.write_text("name,size\nw,5\nx,5\ny,5\nz,5\n")
    assert sortie("run", "--resume-failed", *WORK).stdout == "5\n" * 4


@pytest.mark.parametrize("how", ["retry", "run"])
@pytest.mark.parametrize("first", [2, 1])
def test_a_correction_brings_its_rows_resources(cluster, sheet, first, how):
    check = "[ {name} = a ] || [ $SORTIE_CPUS = 2 ]"
    work = ["--each-row", sheet, "--cpus", "{size}", "--shell", check]
    cluster("up", "--local-cpus", 2)
    sheet.write_text(f"name,size\na,{first}\nb,1\n")
    cluster("run", *work, code=1)
    sheet.write_text(f"name,size\na,{first}\nb,2\n")
    if how == "retry":
        cluster("retry", 1)
        cluster("wait", 1)
    else:
        cluster("run", "--resume-failed", *work)
    assert [task["attempts"] for task in cluster.json("tasks", 1)] == [1, 2]


def test_a_correction_may_not_take_another_rows_output(cluster, sheet):
    cluster("up")
    cluster("run", "--stdout", "{name}.out", *WORK, code=1)
    sheet.write_text(SHEET.replace("b,bad", "a,2"))
    assert "would both write a.out" in cluster("retry", 1, "--each-row", sheet, code=2).stderr
    assert Path("a.out").read_text() == "1.50\n"


# Rows b and d fail at once, and row a runs until there is a gate.
SLOW = [*WORK[:-1], f"{WORK[-1]} && until [ {{name}} = c -o -e gate ]; do sleep 0.02; done"]


def test_a_running_row_may_be_spelt_anew(cluster, sheet):
    cluster("up", "--local-cpus", 2)
    cluster.await_count(cluster.submit(*SLOW), "failed", 2)
    sheet.write_text(SHEET.replace("1.50", "1.5").replace("bad", "2"))
    assert "2 with corrected values" in cluster("retry", 1, "--each-row", sheet).stdout
    Path("gate").touch()
    cluster("wait", 1)
    assert cluster("logs", 1).stdout == "1.50\n2\n3\n2\n"


def test_a_run_that_goes_on_is_not_repeated_beside_itself(sheet):
    with start("run", "--resume", "--local-cpus", 2, *SLOW) as first:
        try:
            assert first.stdout.readline() == "3\n"
            wait_until(lambda: starts() == "abcd")
            sheet.write_text(SHEET.replace("bad", "2"))
            assert "is still going" in sortie("run", "--resume-failed", *SLOW, code=1).stderr
            assert starts() == "abcd"
        finally:
            Path("gate").touch()
            first.communicate()


def test_a_plain_retry_takes_the_corrected_rows(cluster, sheet):
    cluster("up")
    sheet.write_text(SHEET.replace("c,3", "\nc,3"))
    assert "in.csv:6: task 3 (d,bad) failed" in cluster("run", *WORK, code=1).stderr
    cluster.kill_server()
    cluster("up")
    assert "in.csv:3: task 1 has the input: b,bad" in cluster("why", 1).stdout
    assert "from in.csv:6, failed" in cluster("why", 1, 3).stdout
    assert "in.csv:6: it exited" in cluster("tasks", 1).stdout

    sheet.write_text(SHEET.replace("bad", "2"))
    retried = cluster("retry", 1, 1, cwd="/")
    assert retried.stdout == "1 task of job 1 will run again, 1 with corrected values\n"
    assert "the corrected values are from in.csv" in retried.stderr
    assert "in.csv:5: task 3 (d,bad) failed" in cluster("wait", 1, code=1).stderr
    assert sorted(cluster("run", "--resume-failed").stdout.split()) == ["1.50", "2", "2", "3"]
    assert cluster("logs", 1).stdout == "1.50\n2\n3\n2\n"
    assert starts() == "abbcdd"


def test_a_retry_goes_on_with_the_file_that_it_was_last_given(cluster, sheet):
    cluster("up")
    cluster("run", *WORK, code=1)
    Path("copy.csv").write_text(SHEET.replace("b,bad", "b,2"))
    cluster("retry", 1, "--each-row", "copy.csv")
    assert "copy.csv:5: task 3" in cluster("wait", 1, code=1).stderr
    for _ in ("the record", "the snapshot"):
        cluster.kill_server()
        cluster("up")
    Path("copy.csv").write_text(SHEET.replace("bad", "2"))
    cluster("retry", 1)
    cluster("wait", 1)


def test_a_retry_says_when_it_runs_the_old_rows(cluster, sheet):
    cluster("up")
    cluster("run", *WORK, code=1)
    sheet.write_text(SHEET.replace("c,3", "c,4"))
    said = cluster("retry", 1, code=2).stderr
    assert "in.csv:4: task 2 of job 1 is done with (c,3)" in said
    assert "`sortie retry 1 --keep-input`" in said
    assert cluster("retry", 1, "--keep-input").stdout == "2 tasks of job 1 will run again\n"
    cluster("wait", 1, code=1)
    sheet.unlink()
    assert "in.csv is gone, so the tasks keep their earlier values" in cluster("retry", 1).stderr

    for job, name in [(2, "-"), (3, "/dev/stdin")]:
        cluster("run", "--each-line", name, "false", "{}", input="a\n", code=1)
        assert "stdin cannot be read again" in cluster("retry", job, input="b\n").stderr
        assert cluster.json("tasks", job)[0]["item"] == "a"


def test_a_plain_retry_corrects_every_step_of_a_workflow(cluster, sheet):
    steps = """steps:
      check: {each_row: in.csv, run: "[ {size} != bad ]"}
      show: {after_each: check, run: "echo {size}"}
    """
    Path("w.yaml").write_text(steps)
    cluster("up")
    cluster("run", "--file", "w.yaml", code=1)
    sheet.write_text(SHEET.replace("bad", "2"))
    Path("w.yaml").write_text(steps.replace("echo", "printf"))
    assert "w.yaml has changed" in cluster("retry", 1, code=2).stderr
    Path("w.yaml").write_text(steps)
    assert "4 with corrected values" in cluster("retry", 1).stdout
    cluster("wait", 1)
    assert cluster("logs", 1).stdout == "1.50\n2\n3\n2\n"
