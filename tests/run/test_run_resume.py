"""A resumed run gives what one whole run would have given, or refuses."""

import os
import subprocess
from pathlib import Path

import pytest
from running import run, script, shell

from harness import lines


@pytest.mark.parametrize("order", ["", "--keep-order"])
def test_a_file_or_a_pipe_gets_the_whole_output_once(order):
    text = "echo {index} >> starts; [ {index} != 2 ] || [ -e mended ] || exit 1; echo {index}"
    flags = f"--resume-failed --array 1-3 {order}"
    shell(flags, text, code=1)
    Path("mended").touch()
    for _ in range(2):
        printed = shell(flags, text).stdout.split()
        assert (printed if order else sorted(printed)) == ["1", "2", "3"]
    assert sorted(lines(Path("starts"))) == ["1", "2", "2", "3"]


def test_a_lone_task_is_printed_again_unless_the_file_is_appended_to():
    for mode in "wwa":
        with open("out", mode) as out:
            run("--resume", "echo", "x", capture_output=False, stdout=out, stderr=subprocess.PIPE)
        assert Path("out").read_text() == "x\n"


@pytest.mark.parametrize("flag", ["--ranks 2", "--container app.sif", "--clean-env"])
def test_a_flag_that_changes_the_result_is_not_ignored(flag):
    Path("app.sif").touch()
    run("--resume --local-cpus 2", "true")
    said = run(f"--resume --local-cpus 2 {flag}", "true", code=2).stderr
    assert f"has this command, but ran with another {flag.split()[0]};" in said


def test_a_variable_that_the_program_reads_is_not_ignored():
    def simulate(flags="", code=0, **variables):
        return run(f"--resume-failed {flags}", "./sim", env={**os.environ, **variables}, code=code)

    script("sim", '[ -n "$SEED" ] && echo $SEED $SSH_TTY')
    simulate(code=1)
    assert simulate(SEED="1").stdout == "1\n"  # the job had no result to keep
    assert simulate(SEED="1", SSH_TTY="other").stdout == "1\n"
    assert simulate(SEED="1", SITES_OWN="other", code=2).stderr.endswith(
        "add --ignore-env SITES_OWN\n"
    )
    assert simulate("--ignore-env SITES_OWN", SEED="1", SITES_OWN="other").stdout == "1\n"
    assert (
        simulate("--ignore-env A --ignore-env B,C", SEED="1", A="a", B="b", C="c").stdout == "1\n"
    )
    assert (
        "but ran with another $SEED;"
        in simulate("--ignore-env SITES_OWN", SEED="2", SITES_OWN="other", code=2).stderr
    )
    assert "but ran with another $SEED;" in simulate(SEED="2", code=2).stderr
    assert simulate("--name second", SEED="2").stdout == "2\n"


def test_a_variable_that_only_a_library_reads_is_not_ignored():
    Path("library").write_text("echo $SEED\n")
    script("sim", ". ./library")
    assert run("--resume", "./sim", env={**os.environ, "SEED": "1"}).stdout == "1\n"
    assert (
        "but ran with another $SEED;"
        in run("--resume", "./sim", env={**os.environ, "SEED": "2"}, code=2).stderr
    )
