"""Files travel to workers that share none, and into scratch folders."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import Cluster, lines, sortie, wait_until


class Apart(Cluster):
    """A cluster whose workers each have a home of their own, where no relative path finds ours."""

    def add_node(self, name, cpus=2):
        home = self.dir.parent / name
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        flags = ["--own-env", "--cpus", cpus, "--label", f"node={name}"]
        env = {**os.environ, "TMPDIR": str(home / "tmp")}
        return home, self.add_worker(*flags, cwd=home, env=env)[1]


@pytest.fixture
def apart(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    cluster = Apart(tmp_path / "cluster")
    cluster("up", "--local-workers", 0)
    cluster.home, cluster.worker = cluster.add_node("one")
    yield cluster
    cluster.close()


def write(path, text, mode=0o644):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    Path(path).chmod(mode)


def read(path):
    return Path(path).read_text()


def visible(folder="."):
    """The files in a folder, without sortie's notes and a worker's own folder."""
    paths = [path.relative_to(folder) for path in Path(folder).rglob("*")]
    return sorted(str(p) for p in paths if p.parts[0] not in (".sortie-creates", "tmp"))


def gate(tmp_path):
    return f"echo >> {tmp_path}/starts; until [ -e {tmp_path}/gate ]; do sleep 0.02; done"


def test_inputs_go_out_and_results_come_back(apart):
    write("../above", "above\n")
    write("in/data", "data\n")
    Path("in/link").symlink_to("data")
    script = "cat ../above in/link > out/all; echo spoiled >> in/data; rm in/data; mkdir out/empty"
    script += "; cp $0 out/tool; ln -s all out/link; echo said $1; echo warned >&2"
    write("bin/tool", f"#!/bin/sh -e\nmkdir -p out\n{script}\n", 0o755)
    flags = ["--array", "1-3", "--cwd", "run{index}", "--creates", "out", "--stdout", "out/log"]
    write("tool", "#!/bin/sh\ncd ..; bin/tool $1; mv out/* run$1/out\n", 0o755)
    flags += ["--reads", "../in", "--reads", "../../above", "--reads", "../bin/*"]
    command = [*flags, "--stderr", "../err{index}", "--", "../tool", "{index}"]

    assert "left" not in apart("run", *command).stderr
    for n in "123":
        assert read(f"run{n}/out/link") == "above\ndata\n"
        assert (read(f"run{n}/out/log"), read(f"err{n}")) == (f"said {n}\n", "warned\n")
    assert visible("run1/out") == ["all", "empty", "link", "log", "tool"]
    assert os.readlink("run1/out/link") == "all"
    assert os.access("run1/out/tool", os.X_OK)
    assert visible(apart.home) == []

    assert "skipped 3 of 3" in apart("run", *command).stderr
    write("in/data", "new\n")
    assert "runs because ../in has changed" in apart("run", "--dry-run", *command).stdout
    apart("run", *command)
    assert read("run2/out/all") == "above\nnew\n"
    assert not list(Path().rglob(".*sortie-[no]*"))


def test_a_task_with_nothing_to_send_runs_among_the_nodes_files(apart):
    write(apart.home / "placed", "#!/bin/sh\necho first >> out; echo $PWD\n", 0o755)
    write(apart.home / "out", "stale\n")
    command = ["--creates", "out", "--stdout", "log", "--shell", "./placed"]
    job = apart.submit(*command)
    assert "the earlier out is hidden as .out.sortie-old" in apart("wait", job).stderr
    assert (read("out"), read("log")) == ("first\n", f"{apart.home}\n")
    assert str(Path("log").absolute()) in apart("logs", job).stderr
    assert read(apart.home / ".out.sortie-old") == "stale\n"
    assert "its pool shares no files" in apart("run", "cat", "out", code=1).stderr

    assert "skipped 1" in apart("run", *command).stderr
    write(apart.home / "placed", "#!/bin/sh\necho second >> out\n", 0o755)
    apart("run", *command)
    assert read("out") == "second\n"
    write(apart.home / "old", "stale\n")
    both = ["--creates", "new", "--creates", "old"]
    assert "did not create old" in apart("run", *both, "touch", "new", code=1).stderr

    said = apart("run", "--stdout", apart.home / "kept", "echo", "there").stderr
    assert f":{apart.home}/kept" in said


def test_a_node_that_mounts_our_directory_makes_results_in_their_place(apart):
    command = ["--creates", "out", "--stdout", "out/log", "--shell", "echo a >> out/a; echo b"]
    for _ in range(2):
        apart("run", "--force", *command, cwd=apart.home)
        assert (read(apart.home / "out/a"), read(apart.home / "out/log")) == ("a\n", "b\n")
    assert visible(apart.home) == ["out", "out/a", "out/log"]


def test_a_result_stays_where_a_link_makes_the_nodes_copy_ours(apart):
    (apart.home / "data").mkdir()
    Path("data").symlink_to(apart.home / "data")
    apart("run", "--creates", "a", "--creates", "data/b", "--shell", "echo a > a; echo b > data/b")
    assert (read("a"), read("data/b")) == ("a\n", "b\n")


STEPS = """steps:
  list: {run: seq 2 > list, creates: list}
  make: {after: list, each_line: list, run: "echo {} > {}.raw", creates: "{}.raw"}
  join: {after: make, run: "find . -name '*.raw' | wc -l > count", creates: count%s}
"""


def test_a_step_must_name_the_results_that_it_waits_for(apart):
    write("steps.yaml", STEPS % "")
    assert "it waits for step make" in apart("run", "--file", "steps.yaml", code=1).stderr
    assert not Path("count").exists()
    write("steps.yaml", STEPS % ", reads: '*.raw'")
    apart("run", "--file", "steps.yaml")
    assert read("count") == "2\n"


def test_only_the_node_judges_a_result_that_stays_there(apart, tmp_path):
    write("in", "")
    command = ["run", "--reads", "in", "--creates", tmp_path / "out", "cp", "in", tmp_path / "out"]
    apart(*command)
    said = apart(*command).stderr
    assert "skipped 1" in said
    assert "runs again" not in said


def test_a_failure_returns_only_output_and_other_files_stay(apart):
    write("in", "")
    write("undeclared", "")
    flags = ["--reads", "in", "--creates", "out", "--stderr", "err", "--shell"]
    said = apart("run", *flags, "echo half > out; cat undeclared", code=1).stderr
    assert "its pool shares no files" in said
    assert "undeclared: No such file" in read("err")
    assert visible() == ["err", "in", "undeclared"]
    (half,) = apart.home.glob("sortie-tasks/*/work/*")
    assert (half.name, read(half)) == ("out", "half\n")
    assert "it left out in " in said
    assert str(half.parent) in said

    said = apart("run", *flags, "echo whole > out; echo more > extra").stderr
    (extra,) = apart.home.glob("sortie-tasks/*/work/extra")
    assert str(extra.parent) in said
    assert read("out") == "whole\n"
    linked = f"ln -s {apart.home} link; echo > link/made"
    apart("run", "--reads", "in", "--creates", "link/made", "--shell", linked)
    assert read("link/made") == read(apart.home / "made")

    for missing in (["--shell", "./absent"], ["--reads", "/absent/file", "true"]):
        job = apart.submit("--after-any", 1, *missing)
        assert "its pool shares no files" in apart("wait", job, code=None).stderr
    apart("run", "--stdout", "slow", "--time", "1s", "--shell", "echo a; sleep 99", code=124)
    assert read("slow") == "a\n"


def test_a_result_that_cannot_come_back_fails_its_task_and_is_kept(apart):
    write("in", "")
    write("file", "in the way")
    flags = ["--reads", "in", "--creates", "a", "--stdout", "file/log", "--shell", "echo a > a"]
    assert "could not be brought back" in apart("run", *flags, code=1).stderr
    assert visible() == ["file", "in"]
    assert [read(path) for path in apart.home.glob("sortie-tasks/*/work/a")] == ["a\n"]


def test_results_survive_a_killed_server_and_a_lost_worker(apart, tmp_path):
    write("in", "text\n")
    task = f"cat in >> out; echo $SORTIE_ATTEMPT; {gate(tmp_path)}"
    command = ["--reads", "in", "--creates", "out", "--stdout", "log", "--shell", task]
    job = apart.submit(*command)
    wait_until(lambda: lines(tmp_path / "starts"))
    os.kill(apart.worker["pid"], signal.SIGKILL)
    apart.add_node("two")
    wait_until(lambda: len(lines(tmp_path / "starts")) == 2)
    apart.kill_server()
    (tmp_path / "gate").touch()
    assert visible() == ["in"]
    apart("up")
    assert "earlier attempt" not in apart("wait", job).stderr
    assert (read("out"), read("log"), visible()) == ("text\n", "2\n", ["in", "log", "out"])
    assert "skipped 1" in apart("run", *command).stderr


def test_each_attempt_goes_on_from_the_results_of_a_task_with_checkpoints(apart):
    flags = ["--checkpoint", "USR1@1m", "--retries", 2, "--creates", "state", "--stdout", "log"]
    task = "echo $SORTIE_ATTEMPT | tee -a state; [ $SORTIE_ATTEMPT = 3 ]"
    write("in", "")
    for more in ([], ["--reads", "in"]):
        apart("run", *flags, *more, "--shell", task)
        assert read("state") == read("log") == "1\n2\n3\n"


def test_an_mpi_task_gets_its_files_on_each_node(apart):
    apart.add_node("two")
    write("rank", "#!/bin/sh\necho $SORTIE_RANK; [ $SORTIE_RANK -gt $1 ] || echo > out\n", 0o755)
    flags = ["--nodes", 2, "--mpi", "none", "--creates", "out", "--stdout", "log", "./rank"]
    apart("run", *flags, 0)
    assert (read("log"), read("out")) == ("0\n1\n", "\n")
    assert "only from the node of rank 0" in apart("run", *flags, 1, code=1).stderr
    assert not Path("out").exists()


CALLS = """
import pathlib, sys, sortie

def shout(name):
    pathlib.Path("out").mkdir(exist_ok=True)
    pathlib.Path("out", name).write_text(pathlib.Path(name).read_text().upper())

with sortie.Executor(dir=sys.argv[1]) as pool:
    for name in "ab":
        pool.options(reads=name, creates=f"out/{name}").submit(shout, name).result()
    assert pool.options(scratch=True).submit(lambda: list(pathlib.Path().iterdir())).result() == []
"""


def test_calls_and_scripts_get_their_files(apart):
    write("a", "one")
    write("b", "two")
    subprocess.run([sys.executable, "-c", CALLS, apart.dir], check=True)
    assert (read("out/a"), read("out/b")) == ("ONE", "TWO")
    write("main.py", "import helper\nprint(helper.NAME)")
    write("helper.py", "NAME = 'beside'")
    assert apart("run", "python3", "main.py").stdout == "beside\n"
    assert visible(apart.home) == []


def test_a_local_pool_may_share_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("site.yaml", "pools: {here: {provider: local, cpus: 2, shared_files: false}}")
    write("tool", "#!/bin/sh\nls\n", 0o755)
    site = ["run", "--site", "site.yaml"]
    assert sortie(*site, "--array", "1-40", "./tool").stdout == "tool\n" * 40
    sortie(*site, "touch", "left")
    assert (Path.home() / "left").exists()
    assert "absent" in sortie(*site, "--reads", "absent", "true", code=2).stderr
    assert "its pool shares no files" in sortie(*site, "--reads", "/absent", "true", code=1).stderr


SOLVER = """#!/bin/sh
trap 'mkdir state; echo saved > state/file; exit 0' USR1
if [ -e state ]; then cp state/file result; else sleep 600 & wait; fi
"""


def test_a_checkpoint_comes_back_at_a_walltime_or_its_task_fails(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pool = "provider: local, cpus: 2, walltime: 20s, shared_files: false"
    write("site.yaml", f"pools: {{here: {{{pool}}}}}")
    write("solver", SOLVER, 0o755)
    cluster = Cluster(tmp_path / "cluster")
    try:
        cluster("up", "--site", "site.yaml")
        flags = ["--checkpoint", "USR1@5s", "--creates"]
        named = cluster.submit(*flags, "state", "--creates", "result", "./solver")
        unnamed = cluster.submit(*flags, "other", "./solver")
        cluster("wait", named)
        assert read("result") == "saved\n"
        assert "would not find what it has saved" in cluster("wait", unnamed, code=1).stderr
    finally:
        cluster.close()


def test_scratch_keeps_a_finished_result_that_cannot_come_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    task = "mkdir out; echo dear > out/a; ln -s /absent out/link"
    said = sortie("run", "--scratch", "--creates", "out", "--shell", task, code=1).stderr
    (kept,) = tmp_path.glob("sortie-tasks-*/*/*/out/a")
    assert read(kept) == "dear\n"
    assert str(kept.parents[1]) in said


def test_scratch_cleans_up_also_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    write("in", "text\n")
    flags = ["--scratch", "--reads", "in", "--creates", "out", "--stdout", "log", "--shell"]
    task = "ls; cp in out; echo more >> in; mkdir junk; touch junk/a; chmod 500 junk"
    sortie("run", *flags, task)
    assert (read("in"), read("out"), read("log")) == ("text\n", "text\n", "in\n")
    assert "skipped 1" in sortie("run", *flags, task).stderr
    assert "its scratch folder has only" in sortie("run", "--scratch", "cat", "in", code=1).stderr
    assert (visible(), list(Path("tmp").iterdir())) == (["in", "log", "out"], [])

    cluster = Cluster(tmp_path / "cluster")
    try:
        cluster("up", "--local-workers", 0)
        keeper, worker = cluster.add_worker()
        cluster.submit("--scratch", "--shell", f"touch junk; {gate(tmp_path)}")
        wait_until(lambda: list(Path("tmp").rglob("junk")))
        os.kill(worker["pid"], signal.SIGKILL)
        keeper.wait(30)
        assert list(Path("tmp").glob("sortie-worker*")) == []
    finally:
        cluster.close()
