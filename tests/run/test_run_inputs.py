"""Arrays, lists and tables become the right commands."""

import zipfile
from pathlib import Path

import pytest
from running import printed, run, script, shell

from harness import sortie

AWKWARD = [
    "two  words",
    " padded ",
    'it\'s "quoted"',
    "$(touch ran) `touch ran` $HOME",
    "; touch ran #",
    "{index} {} {{index}}",
    "*",
    "-n",
    "back\\slash",
    "naïve 数据",
]


def test_a_command_keeps_its_arguments_and_braces():
    done = run("", "printf", "<%s>", "a b", "", "--cpus", "{index}", "{word}")
    assert done.stdout == "<a b><><--cpus><{index}><{word}>"
    (message,) = done.stderr.splitlines()
    assert "{index} is not filled in" in message
    assert run("", "echo", "{word} {} ${index}").stderr == ""


@pytest.mark.parametrize(
    ("numbers", "indices"), [("1-4", "1 2 3 4"), ("0-7:3", "0 3 6"), ("1,5,9", "1 5 9")]
)
def test_an_array_has_a_task_for_each_number(numbers, indices):
    done = shell(f"--array {numbers}", "echo {index} $SORTIE_INDEX $SORTIE_ITEM")
    assert printed(done) == [f"{i} {i} {i}" for i in indices.split()]


def test_lines_have_the_placeholders_of_gnu_parallel():
    done = run("--each-line -", "echo", "{index} {} {.} {/} {/.}", input="d/a.tar.gz\n\nb\n")
    assert printed(done) == ["0 d/a.tar.gz d/a.tar a.tar.gz a.tar", "1 b b b b"]


def test_commands_are_lines_of_shell():
    done = run("--commands -", input="echo a | tr a A\n\nx=2; echo $x {y} $SORTIE_INDEX\n")
    assert printed(done) == ["2 {y} 1", "A"]


def test_other_braces_are_left_alone():
    done = run("--array 1", "echo", "{{word}} ${VAR} {a,b} {print $1} {index}")
    assert done.stdout == "{word} ${VAR} {a,b} {print $1} 1\n"


@pytest.mark.parametrize(
    "command",
    [
        ["--", "printf", "<%s>\n", "{}"],
        ["--shell", "printf '<%s>\n' {}"],
        ["--shell", "printf '<%s>\n' \"{}\""],
        ["--shell", "printf '<%s>\n' '{}'"],
        ["--shell", "printf '<%s>\n' \"$SORTIE_ITEM\""],
        ["--env", "V={}", "--shell", "printf '<%s>\n' \"$V\""],
    ],
)
def test_a_value_reaches_the_task_unchanged(command):
    done = sortie("run", "--each-line", "-", "--keep-order", *command, input="\n".join(AWKWARD))
    assert done.stdout.splitlines() == [f"<{value}>" for value in AWKWARD]
    assert not Path("ran").exists()


def test_bytes_that_are_not_utf8_pass_unchanged():
    done = run("--each-line -", "echo", "{}", input=b"caf\xe9\n", text=False)
    assert done.stdout == b"caf\xe9\n"


@pytest.mark.parametrize(
    "table",
    [
        b"name,size\na b,1\nc,2\n",
        b"\xef\xbb\xbfname,size\r\na b,1\r\nc,2\r\n",
        b"name;size\r\na b;1\r\n;\r\n\r\nc;2\r\n;\r\n",
        b"name\tsize\na b\t1\nc\t2",
        b' name , size \n"a b",1\nc,2\n',
        b"Runs of May,\n,\nname,size\na b,1\nc,2\n",
        "name\tsize\r\na b\t1\r\nc\t2\r\n".encode("utf-16"),
    ],
    ids=["clean", "bom", "semicolons", "tabs", "spaces", "title", "utf16"],
)
def test_a_table_from_excel_runs_the_same_tasks(table):
    Path("rows.csv").write_bytes(table)
    done = run("--each-row rows.csv --keep-order", "echo", "{index}:{name}:{size}", text=False)
    assert done.stdout == b"0:a b:1\n1:c:2\n"


@pytest.mark.parametrize(("flag", "argv"), [("--each-line", ["echo", "{}"]), ("--commands", [])])
def test_a_list_from_windows_runs_the_same_tasks(flag, argv):
    word = b"" if argv else b"echo "
    Path("list").write_bytes(b"\xef\xbb\xbf%sa\r\n\r\n%sb\r\n" % (word, word))
    assert run(f"{flag} list --keep-order", *argv, text=False).stdout == b"a\nb\n"


def test_placeholders_work_in_paths_variables_and_resources():
    Path("a").mkdir()
    Path("b").mkdir()
    flags = "--local-cpus 3 --each-row - --cwd {dir} --cpus {n} --env N={n} --stdout out/{index}"
    shell(flags, "echo ${PWD##*/} $N $SORTIE_CPUS", input="dir,n\na,2\nb,3\n")
    assert Path("a/out/0").read_text() == "a 2 2\n"
    assert Path("b/out/1").read_text() == "b 3 3\n"


def test_a_dry_run_prints_the_commands_and_runs_none():
    done = run("--each-line - --dry-run", "touch", "{}", input="a\nb c\n")
    assert done.stdout == "touch a\ntouch 'b c'\n"
    assert not list(Path().iterdir())


def test_an_empty_input_succeeds_and_says_so():
    assert "nothing to run" in run("--each-line -", "false", input="\n").stderr


@pytest.mark.parametrize(
    ("flags", "argument", "cause"),
    [
        ("--array 5-1", "", "5-1 counts down"),
        ("--array 1-x", "", '"1-x" is not a range'),
        ("--array 1-2", "{indx}", "{indx}"),
        ("--each-line absent", "", "cannot read absent"),
        ("--each-row good.csv", "{temprature}", "did you mean {temperature}"),
        ("--each-row ragged.csv", "{a}", "ragged.csv:3: this row has 1 value"),
        ("--each-row good.csv --array 1-2", "", "--each-row"),
        ("--array 1-2 --stdout same", "", "would both write same"),
        ("--cwd absent", "", "there is no directory absent"),
        ("--mem 4", "", "has no unit"),
        ("--ranks 2 --cpus 2", "", "use --cpus-per-rank"),
        ("--ranks 2 --mem 1G", "", "use --mem-per-rank"),
        ("--ranks 2 --gpus 1", "", "use --gpus-per-rank"),
        ("--local-workers 0", "", "with no local worker nothing could run"),
        ("--local-cpus 2 --cpus 3", "", "no worker has 3 cores (the most is 2)"),
        ("--local-cpus 2 --ranks 3", "", "hold only 2"),
        ("--local-cpus 2 --each-row good.csv --cpus {n}", "", "task 1 can never run"),
        ("--local-mem 1G --mem 2G", "", "no worker has 2G of memory"),
        ("--local-gpus 0 --gpus 1", "", "no worker has a GPU"),
        ("--nodes 2", "", "it needs 2 nodes"),
        ("--needs arch=vax", "", "check --needs"),
    ],
)
def test_bad_input_gets_one_message_before_anything_runs(flags, argument, cause):
    Path("good.csv").write_text("temperature,n\n300,1\n310,99\n")
    Path("ragged.csv").write_text("a,b\n1,2\n3\n")
    done = run(flags, script("task", "touch ran"), argument, code=2)
    (message,) = done.stderr.splitlines()
    assert cause in message
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ([], "there is no command to run"),
        (["no-such-program"], "no-such-program was not found on PATH"),
        (["./plain"], "./plain is not executable"),
        (["echo hi"], "add --shell"),
    ],
)
def test_a_program_that_cannot_run_gets_one_message(argv, cause):
    Path("plain").touch()
    (message,) = run("--array 1-50", *argv, code=2).stderr.splitlines()
    assert cause in message


def test_an_unknown_flag_points_to_the_help():
    assert "sortie run --help" in run("--cores 2", "true", code=2).stderr


def test_the_index_may_be_padded_and_other_formats_are_refused():
    assert sortie("run", "--array", "7", "--", "echo", "{index:03d}").stdout == "007\n"
    assert "{index:03d}" in sortie("run", "--array", "7", "echo", "{index:.2f}", code=2).stderr


def test_an_input_flag_after_the_command_is_refused():
    assert (
        "comes after the command"
        in sortie("run", "echo", "{index}", "--array", "1-2", code=2).stderr
    )
    assert sortie("run", "--", "echo", "--array").stdout == "--array\n"


def test_a_column_that_the_shell_has_split_is_refused():
    def words(*command, code=0):
        table = "Case,Diameter mm\na,3\n"
        return sortie("run", "--dry-run", "--each-row", "-", "--", *command, input=table, code=code)

    assert "as in '{Diameter mm}'" in words("echo", "{Case}", "{Diameter", "mm}", code=2).stderr
    assert words("echo", "{Diameter mm}", "{a", "b}").stdout == "echo 3 '{a' 'b}'\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run --array 1-2 --array 7-8 true", "for both, write --array 1-2,7-8"),
        ("run --each-line a --each-line b true", '--each-line is given twice, as "a" and as "b"'),
        ("submit -n 2 --ranks 4 true", '--ranks (-n) is given twice, as "2" and as "4"'),
        ("retry 1 --mem 1G --mem-per-rank 2G", '--mem is given twice, as "1G" and as "2G"'),
        ("--dir a status --dir b", '--dir is given twice, as "a" and as "b"'),
        ("run --env A=1 --env B=1 --env A=2 true", 'as "A=1" and as "A=2"; give each name once'),
        ("run --needs a=1 --needs a=2 true", "both 1 and 2"),
        ("check --set a=1 --set b=1 --set a=2 f", 'as "a=1" and as "a=2"; give each name once'),
        ("worker --label a=1 --label a=2", 'as "a=1" and as "a=2"; give each name once'),
        ("check twice.yaml", 'twice.yaml:4: step a: env is given twice, as "A=1" and as "A=2"'),
        ("run --resume --mem 8G", "--mem has no effect without a command"),
    ],
)
def test_no_flag_loses_a_value(words, message):
    Path("twice.yaml").write_text("steps:\n  a:\n    run: env\n    env: [A=1, A=2]\n")
    assert message in sortie(*words.split(), code=2).stderr


def test_a_flag_may_be_repeated_with_the_same_value():
    flags = "--dry-run --array 1 --array 1 --env A=1 --env A=1"
    assert run(flags, "echo", "{index}").stdout == "A=1 A=1 echo 1\n"


def dry(flags, *argv, **options):
    return run(f"--dry-run {flags}", *argv, **options)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_table_in_windows_1252_runs_the_same_tasks(encoding):
    Path("rows.csv").write_text("Site,Temp (°C)\nZürich,20\n", encoding=encoding)
    assert dry("--each-row rows.csv", "echo", "{Site}", "{Temp (°C)}").stdout == "echo Zürich 20\n"
    said = dry("--each-row rows.csv", "echo", "{Site}", "{Temp (K)}", code=2).stderr
    assert "did you mean {Temp (°C)}?" in said


def test_a_table_in_two_encodings_is_refused():
    Path("rows.csv").write_bytes("Site\nZürich\n".encode() + "Genève\n".encode("cp1252"))
    said = dry("--each-row rows.csv", "echo", "{Site}", code=2).stderr
    assert "rows.csv:3 is not UTF-8, but line 2 is" in said


@pytest.mark.parametrize("line", ["X=5", "umask 077", "source env/bin/activate"])
def test_a_line_of_commands_that_only_prepares_its_own_shell_is_refused(line):
    assert "stdin:1" in dry("--commands -", input=f"{line}\necho $X\n", code=2).stderr
    dry("--commands -", input="X=5 printenv X\nsource simulate.sh\ntrue\n")


def test_a_workbook_is_refused_by_that_name():
    with zipfile.ZipFile("xlsx", "w") as book:
        book.writestr("xl/workbook.xml", "<workbook/>")
    with zipfile.ZipFile("ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
    Path("xls").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504))
    for kind in ("xlsx", "ods", "xls"):
        said = dry(f"--each-row {kind}", "echo", "{a}", code=2).stderr
        assert f"workbook (.{kind})" in said
        assert "Save As" in said


@pytest.mark.parametrize(
    ("table", "line"), [("name,t\n,K\na,1\nb,2\n", 2), ("name,t\na,1\nb,2\nTotal,3\n", 4)]
)
def test_a_row_of_units_or_totals_runs_only_if_asked(table, line):
    Path("rows.csv").write_text(table)
    said = dry("--each-row rows.csv", "echo", "{t}", code=2).stderr
    assert f"rows.csv:{line}: " in said
    assert "delete the line, or add --all-rows" in said
    assert len(printed(dry("--each-row rows.csv --all-rows", "echo", "{t}"))) == 3
    Path("w.yaml").write_text("steps:\n  a: {run: 'echo {t}', each_row: rows.csv, all_rows: true}")
    assert "3 tasks" in sortie("check", "w.yaml").stdout


def test_a_table_with_no_header_does_not_lose_its_first_row():
    said = dry("--each-row - --shell", "echo $SORTIE_ITEM", input="a,1\nb,2\n", code=2).stderr
    assert "(a,1) looks like data" in said


def test_items_that_reach_no_placeholder_get_a_message():
    def said(flags, *argv):
        return dry(flags, *argv, input="name\na\n").stderr

    assert "put {} in it" in said("--each-line -", "md5sum")
    assert "such as {name}" in said("--each-row - --shell", "echo $name")
    assert said("--each-line - --shell", 'md5sum "$SORTIE_ITEM"') == ""
    assert said("--each-line -", script("reads", "echo $SORTIE_INDEX")) == ""
    assert said("--each-row - --cwd {name}", "make") == ""
    assert said("--array 1-2", "true") == ""
    Path("w.yaml").write_text("steps:\n  a:\n    each_line: w.yaml\n    run: md5sum\n")
    assert "w.yaml:4: step a: the command has no" in sortie("check", "w.yaml").stderr


def test_space_around_a_value_gets_a_message():
    rows = dry("--each-row -", "echo", "{size}", input="name,size\na,big\nb,small \n")
    assert 'stdin:3: the value "small " has space around it' in rows.stderr
    assert 'stdin:2: the value " b"' in dry("--each-line -", "echo", "{}", input="a\n b\n").stderr


@pytest.mark.parametrize("value", ["1,5", "-1.200,5", "1\u00a0200", "#DIV/0!", "#N/A"])
def test_a_cell_that_a_program_may_misread_gets_a_message(value):
    rows = f"name;flow\na,b;1.5\n#3;{value}\n"
    assert "stdin:3: the value" in dry("--each-row -", "echo", "{flow}", input=rows).stderr
    assert dry("--each-row -", "echo", "{flow}", input=rows.replace(value, "2")).stderr == ""


def test_a_step_of_one_task_that_names_a_column_gets_a_message():
    Path("t.csv").write_text("name\na\n")
    steps = "a: {each_row: t.csv, run: 'make {name}'}, b: {after: a, run: 'plot {name}'}"
    said = sortie("check", "-", input=f"steps: {{{steps}}}").stderr
    assert "step b: {name} is not filled in" in said
    assert "after_each: a" in said


def test_the_braces_of_a_line_are_refused_where_there_are_no_lines():
    assert "write {index}" in dry("--array 1-2", "echo", "in/{}.txt", code=2).stderr
    assert "such as {a}" in dry("--each-row -", "echo", "{}", input="a\n1\n", code=2).stderr
    assert "--stdout: {.}" in dry("--array 1 --stdout {.}.log", "true", code=2).stderr
    for text in ("find . -exec rm {} +", "sim {index} --config {}", "python -c 'd = {}'"):
        assert dry("--array 1 --shell", text).stdout == text.replace("{index}", "1") + "\n"


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("#DISBATCH REPEAT 3", 2, "give its command with --array"),
        ("#DISBATCH PREFIX cd data;", 2, "write its text into each command"),
        ("#SBATCH --array=1-9", 2, "give the numbers with --array"),
        ("#SBATCH -D data", 2, "give that with --cwd"),
        ("#PBS -v A=1", 2, "give that with --env"),
        ("cd data", 2, "no effect on the lines after it"),
        ("#SBATCH -c4 --time 10 # --array", 0, "with --cpus, --time\n"),
        ("#PBS -l walltime=1:00:00,mem=4gb", 0, "with --time, --mem\n"),
        ("#SBATCH --export=ALL", 0, "does not obey #SBATCH lines"),
    ],
)
def test_a_directive_among_commands_is_never_ignored_in_silence(line, code, message):
    said = dry("--commands -", input=f"# runs\n{line}\necho a\n", code=code).stderr
    assert "stdin:2: " in said
    assert message in said


def test_a_batch_script_runs_only_with_the_flags_that_stand_in_for_its_array():
    job = script("job.sh", "#SBATCH --array=1-2\n#SBATCH --mem 1G\necho $SLURM_ARRAY_TASK_ID")
    for flags, argv in [("", [job]), ("--array 1-2", ["bash", job]), ("--shell", ["./job.sh a"])]:
        assert "job.sh:2: sortie does not obey" in dry(flags, *argv, code=2).stderr
    done = run("--array 1-2 --env SLURM_ARRAY_TASK_ID={index}", job)
    assert printed(done) == ["1", "2"]
    assert "give what they ask for with --mem" in done.stderr
    assert "the shell text:1: " in dry("--shell", "#SBATCH -n 4\ntrue").stderr
    assert dry("", "sbatch", job).stderr == ""
    assert dry("--shell", "sbatch <<END\n#SBATCH --array=1-2\nEND").stderr == ""
