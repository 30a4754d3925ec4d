"""The faulty disk gives the faults that other tests rely on."""

import errno
import os
import subprocess
from pathlib import Path

import pytest

from harness import wait_until


def test_it_works_as_a_disk(faulty_disk):
    script = """
        mkdir a; echo one > a/f; echo two >> a/f; ln a/f g; ln -s g h; mv a b; chmod 600 g
        truncate -s 6 g; touch -m -d @1000 g; touch new; cat h; stat -c ' %a %Y %h' b/f; rm -r b; ls
    """
    said = subprocess.check_output(["sh", "-ec", script], cwd=faulty_disk.path, text=True)
    assert said.split() == ["one", "tw", "600", "1000", "2", "g", "h", "new"]


def test_a_hung_path_holds_even_killed_processes_and_nothing_else(faulty_disk):
    folder = faulty_disk.path / "hung"
    folder.mkdir()
    faulty_disk.hang(folder)
    readers = [subprocess.Popen(["cat", folder / "file"]) for _ in range(20)]
    wait_until(lambda: len(faulty_disk.held()) == 20)
    (faulty_disk.path / "other").write_text("works")
    for reader in readers:
        reader.kill()
    wait_until(lambda: "(cat) D" in Path(f"/proc/{readers[0].pid}/stat").read_text())
    faulty_disk.release()
    assert {reader.wait(30) for reader in readers} == {-9}


def test_a_quota_refuses_while_the_disk_shows_room(faulty_disk):
    old, new = faulty_disk.path / "old", faulty_disk.path / "new"
    old.touch()
    faulty_disk.exceed_quota(writes=False)
    old.write_text("fits")
    with pytest.raises(OSError, match=os.strerror(errno.EDQUOT)):
        new.touch()
    faulty_disk.exceed_quota(new_files=False)
    with pytest.raises(OSError, match=os.strerror(errno.EDQUOT)):
        new.write_text("does not")
    assert os.statvfs(new).f_bavail > 0


def test_a_failed_sync_loses_what_was_not_yet_synced(faulty_disk):
    path = faulty_disk.path / "file"
    with path.open("wb", buffering=0) as file:
        file.write(b"safe")
        os.fsync(file)
        os.pwrite(file.fileno(), b"lost", 2)
        faulty_disk.fail_at_random(1, failures=1, operations=["sync"], errors=["EIO"])
        with pytest.raises(OSError, match=os.strerror(errno.EIO)):
            os.fsync(file)
        faulty_disk.heal()
        os.fsync(file)
    assert path.read_bytes() == b"safe\0\0"
    assert faulty_disk.failures() == {"sync": 1}
