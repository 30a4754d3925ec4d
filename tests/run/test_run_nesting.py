"""A task that waits for other tasks lends them its cores."""

from pathlib import Path

from running import printed, run, script, shell

from harness import Cluster, gated, lines, wait_until


def test_runs_nest_four_deep_on_one_core():
    script(
        "level", "if [ $1 = 0 ]; then echo leaf; else sortie run --array 5-6 -- $0 $(($1 - 1)); fi"
    )
    assert printed(run("--local-cpus 1 --array 5-6", "./level", 3)) == ["leaf"] * 16


def test_an_inner_task_may_be_wider_than_the_outer():
    done = shell("--local-cpus 2 --array 1-4", "sortie run --cpus 2 -- printenv SORTIE_CPUS")
    assert printed(done) == ["2"] * 4


def test_an_exclusive_task_and_a_rank_lend():
    for flags in "--exclusive", "--ranks 1":
        assert printed(shell(f"--local-cpus 1 {flags}", "sortie run -- echo in")) == ["in"]


def test_each_way_to_wait_lends():
    ways = """
        sortie wait $(sortie submit -- true)
        sortie logs --follow $(sortie submit -- echo followed)
        sortie wait $(sortie submit --after $(sortie submit -- true) -- true)
    """
    assert printed(shell("--local-cpus 1", ways)) == ["followed"]


def test_one_core_carries_one_task_of_each_level():
    script(
        "level",
        """
        touch alive.$$
        ls alive.* | wc -l
        if [ $1 != 0 ]; then sortie run --array 1-4 -- $0 $(($1 - 1)); fi
        rm alive.$$
        """,
    )
    counts = printed(run("--local-cpus 1 --array 1-4", "./level", 2))
    assert counts == ["1"] * 4 + ["2"] * 16 + ["3"] * 64


def test_lending_goes_on_after_the_server_is_killed(cluster):
    cluster("up", "--local-cpus", 1)
    job = cluster.submit("--", "sortie", "run", "--array", "1-3", *gated())
    wait_until(lambda: lines(Path("starts")))
    assert [worker["used_cpus"] for worker in cluster.json("workers")] == [1]
    cluster.kill_server()
    cluster("up", "--local-cpus", 1)
    Path("gate").touch()
    cluster("wait", job, "--timeout", "60s")
    assert len(lines(Path("starts"))) == 3


def test_a_task_of_another_cluster_is_not_taken_for_a_waiter(cluster, tmp_path):
    cluster("up", "--local-cpus", 1)
    busy = cluster.submit(*gated())
    other = Cluster(tmp_path / "other")
    try:
        other("up", "--local-cpus", 1)
        assert other.submit("--shell", f"SORTIE_DIR={cluster.dir} sortie run -- true") == busy
        wait_until(lambda: "job 2 waits" in other("logs", busy).stderr)
        assert cluster.counts(2)["waiting"] == 1
    finally:
        other.close()


def test_a_deadlock_over_memory_is_named_and_broken():
    done = shell(
        "--local-cpus 2 --local-mem 1G --mem 1G", "sortie run --mem 1G -- true 2> inner", code=1
    )
    assert "deadlock: a task waits for job 2" in done.stderr
    assert "job 1 has 1 task waiting with 1G of memory" in done.stderr
    assert "--max-running" in done.stderr
    assert "deadlock" in Path("inner").read_text()


def test_a_standing_cluster_names_a_deadlock_and_waits(cluster):
    cluster("up", "--local-cpus", 1)
    job = cluster.submit("--shell", "sortie wait $SORTIE_JOB")
    wait_until(lambda: "deadlock" in cluster("why", job).stdout)
    assert "waits for its own job" in cluster("status").stdout
