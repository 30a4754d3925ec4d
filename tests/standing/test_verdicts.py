"""Commands that must not exit with 0."""

import subprocess
from pathlib import Path

from harness import gated, sortie


def test_a_result_that_cannot_be_printed_fails_its_command(cluster):
    Path("site.yaml").write_text("pools: {p: {provider: local}}")
    cluster("up")
    cluster("wait", cluster.submit("echo", "x"))
    with open("/dev/full", "w") as full:
        for args in (
            ["submit", "true"],
            ["run", "echo", "x"],
            ["check", "--script", "site.yaml"],
            ["check", "--convert", "site.yaml"],
            *(["check", "site.yaml"], ["why", 1], ["status"], ["status", 1], ["logs", 1]),
            *(["tasks", 1], ["tasks", 1, "--csv"], ["tasks", 1, "--json"], ["workers"]),
            *(["blocks"], ["usage"], ["report"], ["up"], ["help"], ["why", "--help"]),
        ):
            done = cluster(
                *args, code=None, capture_output=False, stdout=full, stderr=subprocess.PIPE
            )
            assert done.returncode != 0
            assert "no space left" in done.stderr


def test_wait_keeps_to_the_jobs_that_had_the_names_when_it_began(cluster):
    cluster("up", "--local-cpus", 2)
    cluster("wait", cluster.submit("--name", "b", "false"), code=1)
    cluster.submit("--name", "a", *gated())
    cluster.submit("--name", "held", "--after", "a", "true")
    waiting = cluster.start("wait", "held", "b")
    assert "waits" in waiting.stderr.readline()
    cluster.submit("--name", "b", "true")
    Path("gate").touch()
    assert waiting.wait() == 1


def test_a_run_fails_with_a_job_that_its_task_has_submitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said = sortie("run", "sortie", "submit", "sh", "-c", "echo bad mesh >&2; exit 3", code=1).stderr
    assert "job 2, which a task has submitted, failed" in said
    assert "bad mesh" in said
