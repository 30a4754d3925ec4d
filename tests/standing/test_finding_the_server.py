"""Commands reach the right server while its directory hangs, and after a purge."""

import contextlib
import json
import os
import shutil
import signal
import stat
from pathlib import Path

import pytest

from harness import Cluster, alive, sortie, wait_until


def copies_for(directory):
    """This host's copies of the directory's access file."""
    found = []
    for path in Path(f"/tmp/sortie-{os.getuid()}").glob("access-*.json"):
        with contextlib.suppress(FileNotFoundError):  # that of another test's cluster
            if json.loads(path.read_text())["path"] == str(directory):
                found.append(path)
    return found


@pytest.fixture
def on_disk(on_faulty_disk):
    on_faulty_disk("up", "--local-workers", 0)
    return on_faulty_disk


def test_commands_reach_the_server_while_the_directory_and_its_parents_hang(on_disk, faulty_disk):
    job = on_disk.submit("--", "true")
    pid = on_disk.server_pid()
    Path("link").symlink_to(on_disk.dir.parent)
    faulty_disk.hang()
    commands = [("status", "--json"), ("why", job), ("workers",), ("blocks",)]
    started = [on_disk.start(*command) for command in commands]
    assert "The server is on" in sortie("status", "--dir", "link/cluster").stdout
    said = [process.communicate(timeout=60)[0] for process in started]
    assert [process.returncode for process in started] == [0] * len(commands)
    assert json.loads(said[0])["server"]["pid"] == pid

    wait_until(lambda: "has not answered" in on_disk("status").stdout)
    assert "is down" in on_disk("down").stdout
    assert not copies_for(on_disk.dir)


def test_without_a_copy_a_command_says_what_it_waits_for_and_ctrl_c_ends_it(on_disk, faulty_disk):
    (copy,) = copies_for(on_disk.dir)
    copy.unlink()
    faulty_disk.hang()
    interrupted, patient = on_disk.start("status"), on_disk.start("status")
    for process in interrupted, patient:
        assert f"waiting for {on_disk.dir}" in process.stderr.readline()
    interrupted.send_signal(signal.SIGINT)
    interrupted.communicate(timeout=60)
    faulty_disk.release()
    assert "The server is on" in patient.communicate(timeout=60)[0]
    assert copies_for(on_disk.dir) == [copy]


def test_a_link_that_now_points_to_a_hung_directory_does_not_lead_to_the_old_cluster(
    cluster, faulty_disk
):
    cluster("up", "--local-workers", 0)
    link = Path("link")
    link.symlink_to(cluster.dir)
    sortie("status", "--dir", link)
    link.unlink()
    link.symlink_to(faulty_disk.path / "other")
    faulty_disk.hang()
    down = Cluster(link).start("down")
    assert "waiting for" in down.stderr.readline()
    faulty_disk.release()
    assert "was not up" in down.communicate(timeout=60)[0]
    cluster("status")


def test_the_copy_is_private_and_goes_with_the_cluster(cluster):
    cluster("up", "--local-workers", 0)
    (copy,) = copies_for(cluster.dir)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (copy, copy.parent)] == [0o600, 0o700]
    cluster("down")
    assert not copies_for(cluster.dir)

    cluster("up")
    cluster.kill_server()
    cluster("down")
    assert not copies_for(cluster.dir)

    cluster("run", "--", "sortie", "status")
    assert not copies_for(cluster.dir)


def test_a_purged_access_file_hides_no_cluster(cluster):
    cluster("up", "--local-cpus", 1)
    pid, (worker,) = cluster.server_pid(), cluster.json("workers")
    (cluster.dir / "access.json").unlink()
    assert cluster.json("status")["server"]["pid"] == pid
    assert "already up" in cluster("up").stdout
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not alive(pid))
    (cluster.dir / "access.json").unlink(missing_ok=True)
    assert "is down" in cluster("down").stdout
    assert not alive(worker["pid"])


@pytest.mark.parametrize("replacement", ["empty", "copy"])
def test_a_directory_in_the_place_of_another_is_not_its_cluster(cluster, replacement):
    cluster("up", "--local-workers", 0)
    pid = cluster.server_pid()
    os.kill(pid, signal.SIGSTOP)  # or it would see that it has lost its directory
    try:
        moved = cluster.dir.rename(cluster.dir.with_name("moved"))
        if replacement == "copy":
            shutil.copytree(moved, cluster.dir, ignore=shutil.ignore_patterns("access.json"))
        else:
            cluster.dir.mkdir()
        assert "was not up" in cluster("down").stdout
        assert not copies_for(cluster.dir)
    finally:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not alive(pid))
