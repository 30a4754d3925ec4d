"""What a command is told, or tells its user to type next, holds."""

import os
import re
import signal
from pathlib import Path

from harness import start, wait_until


def test_identical_ups_at_once_all_succeed(cluster):
    for cpus in (3, 4, 5):  # the flags of the round before are still in the directory
        ups = [cluster.start("up", "--local-cpus", cpus) for _ in range(12)]
        said = [up.communicate() for up in ups]
        assert [up.returncode for up in ups] == [0] * 12, said
        assert sum(" is up, " in stdout for stdout, _ in said) == 1
        cluster("down")
    cluster.started.clear()


def test_a_job_can_give_up_its_gpus_as_why_advises(cluster):
    cluster("up", "--local-gpus", 0)
    for flags in ([], ["--cpus", 1]):
        job = cluster.submit("--gpus", 1, "true")
        advice = re.search(r"`sortie (update .*?)`", cluster("why", job).stdout)[1]
        cluster(*advice.replace("N", "0").split(), *flags)
        cluster("wait", job, "--timeout", "30s")


def test_an_interrupted_nested_run_offers_no_resume_in_a_folder_that_goes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inner = "sortie run --shell 'touch began; sleep 600' 2> said & echo $! > pid; wait"
    outer = start("run", "--local-cpus", 2, "--shell", inner)
    wait_until(lambda: Path("began").exists() and Path("pid").read_text())
    os.kill(int(Path("pid").read_text()), signal.SIGTERM)
    outer.communicate()
    said = Path("said").read_text()
    assert "interrupted" in said and "--resume" not in said
