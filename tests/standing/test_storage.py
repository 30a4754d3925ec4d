"""The directory survives torn writes, and damage is named."""

import shutil
from pathlib import Path

import pytest

import sortie as package
from harness import wait_until


def journal(cluster):
    """The newest file: a kill at the end of a compaction may leave the one before."""
    paths = (cluster.dir / "journal").glob("*.log")
    return max(paths, key=lambda path: [int(number) for number in path.stem.split("-")])


@pytest.fixture
def crashed(cluster):
    cluster("up", "--local-workers", 0)
    for _ in range(3):
        cluster.submit("--", "true")
    cluster.kill_server()
    return cluster


def test_a_torn_tail_is_dropped(crashed):
    with journal(crashed).open("ab") as file:
        file.write(b"\0\0\1\0half of a commit")
    crashed("up")
    assert len(crashed.json("status")["jobs"]) == 3


@pytest.mark.parametrize("harm", ["overwritten", "cut", "deleted"])
def test_a_journal_that_has_lost_its_end_is_refused_until_it_is_repaired(cluster, harm):
    cluster("up", "--local-workers", 0)
    cluster.submit("--name", "first", "--", "true")
    kept = journal(cluster).stat().st_size
    cluster.submit("--name", "second", "--", "true")
    cluster("down")
    sound = journal(cluster).read_bytes()
    if harm == "deleted":
        shutil.rmtree(cluster.dir / "journal")
    else:
        journal(cluster).write_bytes(sound[:kept].ljust(len(sound) * (harm != "cut"), b"\0"))
    assert "sortie repair" in cluster("up", code=1).stderr
    cluster("repair")
    cluster("up")
    names = [job["name"] for job in cluster.json("status")["jobs"]]
    assert names == ([] if harm == "deleted" else ["first"])
    assert int(cluster("submit", "--", "true").stdout) > 2


def test_a_damaged_result_fails_its_future_and_the_calls_that_take_it(cluster):
    cluster("up", "--local-workers", 0)
    maker, _ = cluster.add_worker("--cpus", 1)
    with package.Executor(name="ones", dir=cluster.dir) as pool:
        ones = pool.submit(bytes.__mul__, b"\1", 1_000_000)
        assert sum(ones.result()) == 1_000_000
        maker.terminate()  # with its own copy of the value
        maker.wait()
        cluster.add_worker("--cpus", 1)
        (blob,) = cluster.dir.glob("blobs/*/value-*")
        with blob.open("r+b") as file:
            file.seek(500_000)
            file.write(bytes(4096))
        assert "is damaged" in str(pool.submit(sum, ones).exception())
    assert "is damaged" in str(package.collect("ones", dir=cluster.dir)[0].exception())


def test_damage_elsewhere_is_refused_with_its_place(crashed):
    path = journal(crashed)
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    path.write_bytes(damaged)
    said = crashed("up", code=1).stderr
    assert str(path) in said
    assert "byte" in said
    assert path.read_bytes() == damaged


def test_a_file_system_that_cannot_sync_directories_is_no_obstacle(cluster):
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    folders = [cluster.dir, *(cluster.dir / name for name in ("journal", "output", "blobs"))]
    refusing = ["strace", "-f", "-o", "calls", "-e", "trace=fsync", "--inject=fsync:error=EINVAL"]
    refusing += [f"--trace-path={folder}" for folder in folders]
    assert cluster("run", "--resume", "echo", "kept", prefix=refusing).stdout == "kept\n"
    assert "(INJECTED)" in Path("calls").read_text()
    assert cluster("logs", 1).stdout == "kept\n"


def test_the_journal_is_compacted(cluster):
    cluster("up", "--local-cpus", 2)
    lines = "".join(f"{n} {'x' * 50_000}\n" for n in range(100))
    for job in range(1, 5):
        cluster("submit", "--each-line", "-", "--", "true", "{}", input=lines)
        cluster("wait", job)
        if job < 4:
            cluster("forget", job)
    wait_until(
        lambda: sum(p.stat().st_size for p in (cluster.dir / "journal").glob("*")) < 7_000_000
    )
    cluster.kill_server()
    cluster("up")
    assert cluster.counts(4)["done"] == 100


@pytest.mark.parametrize("saved", ["v1", "v2"])
def test_a_directory_of_each_format_opens_whole(cluster, saved):
    """formats/make says what each directory holds."""
    shutil.copytree(Path(__file__).parent / "formats" / saved, cluster.dir)
    cluster("up", "--local-cpus", 2)
    cluster("wait", "waiting")
    assert [(j["id"], j["name"], j["state"]) for j in cluster.json("status")["jobs"]] == [
        (1, "array", "failed"),
        (2, "flow", "failed"),
        (3, "canceled", "canceled"),
        (5, "calls", "failed"),
        (6, "ranks", "done"),
        (7, "service", "canceled"),
        (8, "waiting", "done"),
    ]
    assert cluster("logs", "array").stdout == "out 1\nout 3\nout 5\n"
    assert [(t["state"], t["attempts"], t["hosts"]) for t in cluster.json("tasks", "array")] == [
        ("done", 1, ["node1"]),
        ("failed", 4, ["node1"]),
        ("done", 1, ["node1"]),
    ]
    assert [t["state"] for t in cluster.json("tasks", "flow")] == [
        "done",
        "failed",
        "done",
        "canceled",
        "canceled",
    ]
    assert cluster("logs", "flow", "second:0").stdout.split() == [str(n) for n in range(1, 5001)]
    small, large, raised = package.collect("calls", dir=cluster.dir)
    assert (small.result(), large.result()) == (1024, bytes(40_000))
    assert isinstance(raised.exception(), ZeroDivisionError)
    assert [(b["pool"], b["state"]) for b in cluster.json("blocks")] == [("spare", "ended")]
    assert cluster.json("usage")["pools"][0]["paid_node_hours"] > 0
    attempts = {step["name"]: step["attempts"] for step in cluster.json("report")["steps"]}
    assert (attempts["job 1 (array)"], attempts["job 4"]) == (6, 1)
    assert cluster("logs", "ranks").stdout == "rank 0\nrank 1\n"
    assert cluster("logs", "waiting").stdout == "a\nb\nc\n"
    assert [t["attempts"] for t in cluster.json("tasks", "waiting")] == [2, 1, 1]
