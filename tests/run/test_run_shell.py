"""Shell text stops at its first failing command. internal/task/shell tests the many cases."""

import subprocess
from pathlib import Path

from running import run, shell

from harness import sortie


def test_a_failure_in_a_pipeline_fails_the_task_and_is_named():
    flags, text = "--each-line - --creates {.}.out", "cat {} | sort > {.}.out"
    failed = shell(flags, text, input="a.txt\n", code=1)
    assert "it exited with code 1 at `cat a.txt`" in failed.stderr
    Path("a.txt").write_text("b\na\n")
    shell(flags, text, input="a.txt\n")
    assert Path("a.out").read_text() == "a\nb\n"


def test_each_line_of_a_list_names_its_own_failure():
    lines = [f"true | sh -c 'exit {code}' | cat" for code in range(2, 9)]
    done = sortie("run", "--commands", "-", input="\n".join([*lines, "yes | head -1"]), code=1)
    assert done.stdout == "y\n"
    for code in range(2, 9):
        assert f"code {code} at `sh -c 'exit {code}'`" in done.stderr


def test_a_step_stops_at_a_cd_that_failed():
    Path("flow.yaml").write_text(
        "steps:\n  build:\n    run: |\n      true\n      cd missing && touch made\n      touch on\n"
    )
    assert "at `cd missing` on line 2" in sortie("run", "--file", "flow.yaml", code=1).stderr
    assert not Path("on").exists()


def test_a_failed_substitution_stops_the_command_that_holds_it():
    done = shell("", "touch made $(sh -c 'exit 7')", code=7)
    assert "it exited with code 7 at `sh -c 'exit 7'`" in done.stderr
    assert not Path("made").exists()


def test_a_rank_and_a_script_name_their_failure():
    flags = "--local-cpus 2 --ranks 2"
    done = shell(flags, "test $SORTIE_RANK = 0 | cat; true", code=1)
    assert "rank 1" in done.stderr and "at `test $SORTIE_RANK = 0`" in done.stderr
    done = shell(f"{flags} --mpi script", "$SORTIE_MPIEXEC false | cat; touch on", code=1)
    assert "at `$SORTIE_MPIEXEC false`" in done.stderr
    assert not Path("on").exists()


def test_a_failure_after_the_shell_has_exited_counts():
    flags = "--stdout out --stderr out"
    late = "sh -c 'sleep 0.3; exit 3'"
    assert f"at `{late}`" in shell(flags, f"{late} & true", code=3).stderr
    assert "at `false`" in shell(flags, "echo a > >(sleep 0.3; false)", code=1).stderr


def test_programs_get_no_descriptor_variable_or_option_from_the_checks():
    text = (
        "ls /proc/self/fd | cat; env | grep -e ^_sortie -e ^SHELLOPTS || bash -c 'false; echo on'"
    )
    assert shell("", text).stdout == "0\n1\n2\n3\non\n"


def test_text_with_a_syntax_error_runs_no_line():
    assert "syntax error at 2:1" in shell("", "touch made\nif true", code=2).stderr
    assert not Path("made").exists()


def test_a_dry_run_prints_lines_that_fail_where_their_tasks_would():
    assert shell("--dry-run --array 1", "echo {index} > a").stdout == "echo 1 > a\n"
    line = run("--dry-run --array 1 --env A=a --shell", "echo $A {index}; false | cat").stdout
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (1, "a 1\n")
