"""`sortie repair` saves what is left of a damaged journal, and says what was lost."""

import re
import shutil
from pathlib import Path

import pytest

from harness import wait_until

FRAME_MARK = b"\xf5sj\n"


def journal(cluster):
    (path,) = (cluster.dir / "journal").glob("*.log")
    return path


def damage(cluster, where):
    """Changes the byte at an offset, or the first one of some text. Returns the file's bytes."""
    data = bytearray(journal(cluster).read_bytes())
    data[where if isinstance(where, int) else data.index(where)] ^= 1
    journal(cluster).write_bytes(data)
    return bytes(data)


def files(cluster):
    return {path: path.read_bytes() for path in cluster.dir.rglob("*") if path.is_file()}


@pytest.fixture
def three_jobs(cluster):
    cluster("up", "--local-cpus", 1)
    for name in "first", "second", "third":
        cluster("run", "--name", name, "--shell", f"echo {name} | tee -a starts")
    cluster("down")
    return cluster


def names(cluster):
    return [(job["id"], job["name"], job["state"]) for job in cluster.json("status")["jobs"]]


def test_a_lost_submission_costs_only_its_job(three_jobs):
    cluster = three_jobs
    damaged = damage(cluster, b"echo second")
    for command in "up", "status":
        assert f"`sortie repair --dir {cluster.dir}`" in cluster(command, code=1).stderr

    before = files(cluster)
    report = cluster.json("repair", "--dry-run")
    assert (report["damaged"], report["repaired"], report["lost_jobs"]) == (True, False, [2])
    assert files(cluster) == before

    said = cluster("repair").stdout
    assert "Lost, with all their tasks: job 2." in said
    assert re.search(r"Records are missing between 2\d+-.* and 2\d+-", said)
    assert "A cancel, forget" in said
    cluster("up")
    assert names(cluster) == [(1, "first", "done"), (3, "third", "done")]
    assert cluster("logs", 3).stdout == "third\n"
    assert cluster.submit("--", "true") == "4"
    assert Path("starts").read_text().split() == ["first", "second", "third"]
    (kept,) = cluster.dir.glob("damaged/*/journal/*.log")
    assert kept.read_bytes() == damaged


def test_a_damaged_header_loses_nothing(three_jobs):
    damage(three_jobs, 13)
    assert "No record is lost." in three_jobs("repair").stdout
    three_jobs("up")
    assert [state for _, _, state in names(three_jobs)] == ["done"] * 3


def test_a_damaged_snapshot_spares_the_jobs_after_it(three_jobs):
    cluster = three_jobs
    cluster("up")
    cluster("run", "--name", "later", "--", "echo", "later")
    cluster("down")
    (cluster.dir / "blobs/2").mkdir(parents=True)
    (cluster.dir / "blobs/2/value").write_text("kept")
    damage(cluster, b"echo second")
    assert "every job from before it is lost" in cluster("repair").stdout
    cluster("up")
    assert names(cluster) == [(4, "later", "done")]
    assert cluster("logs", 4).stdout == "later\n"
    wait_until(lambda: not (cluster.dir / "blobs/2").exists())
    assert [path.read_text() for path in cluster.dir.glob("damaged/*/blobs/2/*")] == ["kept"]


def test_a_running_task_outlives_a_repair(cluster):
    cluster("up", "--local-cpus", 1)
    job = cluster.submit("--shell", "echo >> starts; until [ -e go ]; do sleep 0.05; done")
    wait_until(Path("starts").exists)
    cluster("update", job, "--priority", 1)  # commits the start
    cluster.submit("--name", "doomed", "--", "true")
    cluster("update", job, "--priority", 2)
    cluster.kill_server()
    damage(cluster, b"doomed")
    report = cluster.json("repair")
    assert report["affected_jobs"][0]["running"] == 1
    assert report["next_job"] > 2
    cluster("up")
    Path("go").touch()
    cluster("wait", job)
    assert Path("starts").read_text() == "\n"


def test_a_lost_block_is_named_and_its_id_is_not_used_again(cluster):
    Path("site.yaml").write_text("pools: {spare: {provider: local, cpus: 1, max_blocks: 1}}")
    cluster("up", "--site", "site.yaml")
    cluster("run", "--", "true")
    cluster("down")
    (log,) = cluster.dir.glob("blocks/*.log")
    cluster("up")
    cluster("down")
    damage(cluster, 40)
    assert f"may still be running: {log.stem}." in cluster("repair").stdout
    cluster("up")
    cluster("run", "--", "true")
    assert cluster.json("blocks")[0]["id"] > 1


def test_nothing_is_done_to_a_sound_journal_or_beside_a_server(cluster):
    assert "there is no journal" in cluster("repair", code=1).stderr
    cluster("up", "--local-workers", 0)
    assert "already running" in cluster("repair", code=1).stderr
    cluster("down")
    before = files(cluster)
    assert "is sound" in cluster("repair").stdout
    assert files(cluster) == before


@pytest.mark.parametrize("saved", ["v1", "v2"])
def test_a_directory_of_each_format_can_be_repaired(cluster, saved):
    shutil.copytree(Path(__file__).parent / "formats" / saved, cluster.dir)
    frames = [m.start() for m in re.finditer(FRAME_MARK, journal(cluster).read_bytes())]
    damage(cluster, frames[-3])  # the submission of job 8
    report = cluster.json("repair")
    assert (report["saved_jobs"], report["lost_jobs"]) == (6, [8])
    assert report["next_job"] > 8
    assert cluster("logs", "array").stdout == "out 1\nout 3\nout 5\n"
    assert cluster("logs", "ranks").stdout == "rank 0\nrank 1\n"
