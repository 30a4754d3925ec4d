"""`down` ends every block and worker even when no server can start."""

import os
from pathlib import Path

from pools import site

from harness import alive, gated, lines, wait_until


def kill_busy_server(cluster):
    """Returns the pids of a local worker, of a block's worker, and of a task on each."""
    cluster("up", "--site", site(p={"max_blocks": 1}), "--local-cpus", 1)
    cluster.submit("--array", "1-2", *gated())
    wait_until(lambda: len(lines(Path("starts"))) == 2)
    pids = [int(line.split()[1]) for line in lines(Path("starts"))]
    pids += [worker["pid"] for worker in cluster.json("workers")]
    cluster.submit("--", "true")  # so that all the above is in the journal
    cluster.kill_server()
    return pids


def check_down(cluster, pids):
    down = cluster("down")
    assert "is down" in down.stdout
    assert down.stderr.count("released block sortie-") == 1
    assert down.stderr.count("ended the worker on this host") == 1
    wait_until(lambda: not any(map(alive, pids)))


def test_when_nothing_can_be_written(on_faulty_disk, faulty_disk):
    pids = kill_busy_server(on_faulty_disk)
    faulty_disk.exceed_quota()
    check_down(on_faulty_disk, pids)

    faulty_disk.heal()
    Path("gate").touch()
    on_faulty_disk("up")
    on_faulty_disk("wait", 1)


def damage_journal(cluster):
    for path in (cluster.dir / "journal").glob("*.log"):
        with path.open("r+b") as file:
            file.write(bytes(64))


def test_when_the_journal_is_damaged(cluster):
    pids = kill_busy_server(cluster)
    damage_journal(cluster)
    check_down(cluster, pids)


def test_it_fails_when_it_cannot_look_for_the_blocks(cluster):
    pids = kill_busy_server(cluster)
    damage_journal(cluster)
    os.rename("site.yaml", "elsewhere.yaml")
    assert "names start with sortie-" in cluster("down", code=1).stderr
    os.rename("elsewhere.yaml", "site.yaml")
    assert "released block" in cluster("down").stderr
    wait_until(lambda: not any(map(alive, pids)))
