"""What a pool's setup gives its tasks, and what happens when it fails."""

import os
import subprocess
import sys
from pathlib import Path

from pools import site, states, until_exists, usage

from harness import wait_until

BROKEN = "echo no module named solver >&2; exit 1"


def test_what_the_setup_changes_reaches_tasks_over_the_submitters_values(cluster):
    setup = "export LOADED='a b' BOTH=setup FLAGGED=setup; unset DROPPED"
    file = site(p={"setup": setup, "env": {"LITERAL": "$(date) 'x'"}})
    submitter = {**os.environ, "BOTH": "submitter", "DROPPED": "submitter"}
    cluster("up", "--site", file, env={**submitter, "OWN": "server"})
    text = 'echo "$LOADED|$BOTH|${DROPPED-unset}|$LITERAL|$OWN|$FLAGGED"'
    done = cluster("run", "--env", "FLAGGED=flag", "--shell", text, env={**submitter, "OWN": "own"})
    assert done.stdout == "a b|setup|unset|$(date) 'x'|own|flag\n"


def test_three_failed_blocks_pause_the_pool_until_it_is_resumed(cluster, tmp_path):
    cluster("up", "--site", site(p={"setup": f"[ -e {tmp_path}/mended ] || {{ {BROKEN}; }}"}))
    patient = cluster.submit("echo", "ran")
    complaint = cluster("run", "true", code=1).stderr
    for words in ("pool p is paused", "sortie resume", "exit code 1", "no module named solver"):
        assert words in complaint
    assert states(cluster) == ["failed"] * 3
    assert all("no module named solver" in block["reason"] for block in cluster.json("blocks"))
    assert "paused: " in cluster("usage").stdout
    assert "pool p is paused" in cluster("status", patient).stdout
    assert usage(cluster)["p"]["paused"]
    assert cluster.counts(patient)["waiting"] == 1

    Path("mended").touch()
    assert "there is no pool q" in cluster("resume", "q", code=2).stderr
    assert cluster("resume", "p").stdout == "pool p may ask for blocks again\n"
    cluster("wait", patient)
    assert states(cluster) == [*["failed"] * 3, "running"]
    assert (usage(cluster)["p"]["paused"], usage(cluster)["p"]["reason"]) == (False, "")


def test_reload_takes_a_mended_file_and_refuses_a_faulty_one(cluster):
    cluster("up", "--site", site(p={"setup": BROKEN}))
    server = cluster.server_pid()
    job = cluster.submit("--pool", "p", "--shell", "echo $LOADED")
    wait_until(lambda: "failed" in states(cluster))

    site(other={"max_block": 2})
    complaint = cluster("reload", code=2).stderr
    assert "site.yaml:" in complaint
    assert "max_block" in complaint
    assert list(usage(cluster)) == ["p"]

    site(p={"setup": "export LOADED=yes"}, added={})
    for command in ("resume", "up"):
        assert "the site file has changed" in cluster(command).stderr
    assert "has been read again" in cluster("reload").stdout
    assert not cluster("up").stderr
    cluster("wait", job)
    assert cluster("logs", job).stdout == "yes\n"
    assert cluster("run", "--pool", "added", "--shell", "echo $POOL").stdout == "added\n"
    assert cluster.server_pid() == server


def test_a_slow_start_is_waited_for_and_explained(cluster):
    cluster("up", "--site", site(p={"setup": until_exists("open"), "idle": "0s", "max_blocks": 3}))
    job = cluster.submit("true")
    wait_until(lambda: "block 1 of pool p is starting" in cluster("status", job).stdout)
    Path("open").touch()
    cluster("wait", job)
    assert len(states(cluster)) == 1


def test_reload_and_resume_need_a_site_file(cluster):
    cluster("up", "--local-workers", 0)
    for command in ("reload", "resume"):
        assert "start it with `sortie up --site FILE`" in cluster(command, code=2).stderr


def test_a_failed_line_of_the_setup_starts_no_task(cluster):
    setup = ["module() { false; }", "module load solver", "module load a && cd /", "false || true"]
    cluster("up", "--site", site(p={"setup": setup}))
    job = cluster.submit("touch", "ran")
    wait_until(lambda: "failed" in states(cluster))
    reason = cluster.json("blocks")[0]["reason"]
    assert "at module load solver (exit code 1); module load a && cd / (exit code 1)" in reason
    assert not Path("ran").exists()

    site(p={"setup": ["false || true", "[ -e nothing ] && exit 1"]})
    cluster("reload")
    cluster("wait", job)


def test_a_pool_with_no_lost_retries_runs_a_task_once(cluster):
    cluster("up", "--site", site(p={"lost_retries": 0}))
    for signal in ("TERM", "KILL"):
        text = f"echo start >> {signal}; kill -{signal} $PPID; sleep 600"
        done = cluster("run", "--shell", text, code=None)
        assert (done.returncode != 0, Path(signal).read_text()) == (True, "start\n")
        assert "pool p does not run such a task again" in done.stderr


def test_a_setup_that_hangs_fails_with_the_end_of_its_log(cluster):
    pool = {"setup": "echo asking for a licence; sleep 600", "start_timeout": "1s"}
    cluster("up", "--site", site(p={**pool, "min_blocks": 1}))
    wait_until(lambda: "failed" in states(cluster))
    reason = cluster.json("blocks")[0]["reason"]
    assert "start_timeout of 1s; its log ends: asking for a licence" in reason


def test_a_run_whose_pool_stalls_says_how_to_go_on(cluster):
    file = site(budget=0.5, p={"walltime": "1h"})
    said = cluster("run", "--site", file, "--array", "1-2", "echo", "ran", code=1).stderr
    assert "fix the site file, and go on with `sortie run --resume`" in said
    assert "to resume the job, run: sortie run --resume --dir" in said
    site(budget=5, p={"walltime": "1h"})
    done = cluster("run", "--site", file, "--resume")
    assert (done.stdout, "will not run again" in done.stderr) == ("ran\nran\n", False)


def test_with_no_server_the_account_stands_still_and_says_so(cluster):
    cluster("up", "--site", site(budget=5, p={"walltime": "1h", "min_blocks": 1}))
    cluster("run", "true")
    cluster.kill_server()
    for command in ("blocks", "usage"):
        assert "no server is running" in cluster(command).stderr
        assert cluster.json(command) == cluster.json(command)
    assert "Of a budget of 5 node-hours, 4.000 are" in cluster("usage").stdout


def test_a_bad_interface_is_blamed_on_the_file(cluster):
    Path("site.yaml").write_text("interface: nosuch0\npools: {p: {provider: local}}\n")
    assert "site.yaml: this host has no" in cluster("up", "--site", "site.yaml", code=None).stderr


def test_an_executor_hears_of_a_stalled_pool(cluster):
    def said(file):
        text = f"import sortie\nwith sortie.Executor(site='{file}') as e: e.shell('true').result()"
        return subprocess.run([sys.executable, "-c", text], capture_output=True, text=True).stderr

    assert "fix the site file, and run the program" in said(site(0.5, p={"walltime": "1h"}))
