"""A cleaner of /tmp takes a worker's files, or that disk fills."""

import os
import shutil
import subprocess
import threading

import pytest

import sortie
from harness import gated, lines, wait_until
from harness import sortie as command


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def purge(temporary, pattern="sortie-worker-*"):
    for path in temporary.glob(pattern):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


@pytest.mark.parametrize("pattern", ["sortie-worker-*", "sortie-worker-*/*/*"])
def test_calls_go_on_after_a_purge(temporary, tmp_path, pattern):
    large = os.urandom(1 << 20)
    with sortie.Executor(dir=tmp_path / "cluster", local_cpus=2) as pool:
        for cpus in (1, 1, 2):  # the last needs a new runner
            assert pool.options(cpus=cpus).submit(bytes, large).result() == large
            (folder,) = temporary.glob("sortie-worker-*")
            assert folder.stat().st_mode & 0o777 == 0o700
            purge(temporary, pattern)


def test_a_call_that_runs_during_a_purge_runs_once(temporary, tmp_path):
    def call():
        with (tmp_path / "starts").open("a") as starts:
            print("start", file=starts)
        for folder in temporary.glob("sortie-worker-*"):
            shutil.rmtree(folder)
        return bytes(1 << 20)

    with sortie.Executor(dir=tmp_path / "cluster", local_cpus=1) as pool:
        assert pool.submit(call).result() == bytes(1 << 20)
        (folder,) = temporary.glob("sortie-worker-*")
        assert folder.stat().st_mode & 0o777 == 0o700
    assert lines(tmp_path / "starts") == ["start"]


def test_no_call_fails_whenever_the_purge_comes(temporary, tmp_path):
    values = [os.urandom(200_000) for _ in range(150)]
    with sortie.Executor(dir=tmp_path / "cluster", local_cpus=2) as pool:
        futures = [pool.submit(bytes, pool.submit(bytes, value)) for value in values]
        purging = threading.Lock()

        def on_done(_):
            with purging:
                purge(temporary)

        for future in futures[::10]:
            future.add_done_callback(on_done)
        assert [future.result() for future in futures] == values


def test_shell_text_still_names_the_command_that_failed(temporary, cluster, tmp_path):
    cluster("up", "--local-cpus", 1)
    job = cluster.submit(*gated(after="ls /absent; true"))
    wait_until(lambda: lines(tmp_path / "starts"))
    purge(temporary)
    (tmp_path / "gate").touch()
    cluster("wait", job, code=None)
    assert "ls /absent" in cluster.json("tasks", job)[0]["reason"]


def test_output_that_a_full_node_cannot_hold_fails_its_task(temporary, tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", temporary]
    if subprocess.run(mount, capture_output=True, check=False).returncode != 0:
        pytest.skip("it needs the right to mount")
    try:
        flags = ["--dir", tmp_path / "cluster", "--local-cpus", 1]
        done = command("run", *flags, "--", "head", "-c", "2M", "/dev/zero", code=1)
        assert "no space left" in done.stderr
    finally:
        subprocess.run(["umount", "--lazy", temporary], check=True)
