"""Large values on a worker: mapping them, handing them over, and running out of room."""

import contextlib
import os
import pickle
import resource
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sortie
from harness import wait_until
from sortie._node import pickling

MB = 1 << 20
ITEMS = MB // 8


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def one_core(gate):
    with sortie.Executor(local_cpus=1) as pool:
        yield pool
        gate.open()


def folders_of(temporary):
    """Returns the folders of the one worker, in $TMPDIR and in memory."""
    (own,) = temporary.glob("sortie-worker-*")
    return own, Path("/dev/shm", own.name)


def held_files(temporary):
    files = []
    for folder in folders_of(temporary):
        for path in folder.glob("values/*"):
            with contextlib.suppress(FileNotFoundError):
                files += [path] * (path.stat().st_size >= MB)
    return files


ONLY_REFERENCE = """
    import mmap, pickle, weakref
    import numpy as np
    from sortie._node import hand_over, pickling, results

    held = []

    def new():
        return np.arange(100_000.0)

    def hold(array, reference=lambda array: array):
        held.append(reference(array))
        return array

    def kept(make):
        return hand_over.keep(results.pickle_value(make(), False))

    def load(value):
        return pickling._load_input([[value]], 0)

    def from_file():
        with open("value", "wb") as file:
            file.writelines(results.pickle_value(new(), False))
        return load("value")

    def of_slice():
        view = memoryview(bytearray(800_000))
        held.append(view[8:])
        return np.frombuffer(view)

    def twice():
        array = new()
        return array, array.view()

    for make in (
        new, from_file, lambda: {"a": new(), "b": new()}, lambda: new().reshape(100, -1).T,
    ):
        assert pickle.dumps(load(kept(make))) == pickle.dumps(make())
    for number, make in enumerate((
        lambda: hold(new()),
        lambda: hold(new())[:],
        lambda: hold(new(), lambda array: array[:1]),
        lambda: hold(new(), memoryview),
        lambda: hold(new(), weakref.ref),
        lambda: hold(from_file(), lambda array: array[:1]),
        lambda: hold(load(kept(new)), lambda array: array[:1]),
        lambda: (new(), hold(new())),
        lambda: np.frombuffer(mmap.mmap(-1, 800_000)),
        lambda: new()[1:],
        lambda: bytes(800_000),
        of_slice,
        twice,
    )):
        assert kept(make) is None, number

    value, addresses = kept(new), set()
    for _ in range(2000):
        array = load(value)
        array[0] += 1
        addresses.add(array.ctypes.data)
        pieces = results.pickle_value(array, False)
        del array, value
        value = hand_over.keep(pieces)
    first, second = load(value), load(value)
    assert len(addresses) == 1 and first[0] == 2000 and not np.shares_memory(first, second)
"""


@pytest.mark.parametrize("which", ["this", "oldest", "newest"])
def test_memory_is_handed_over_only_if_nothing_else_can_reach_it(scripts, pythons, which):
    scripts.run(ONLY_REFERENCE, python=sys.executable if which == "this" else pythons(which))


def test_a_value_that_format_1_wrote_without_padding_is_still_read(tmp_path):
    buffers = []
    data = pickle.dumps(np.arange(ITEMS), 5, buffer_callback=buffers.append)
    (tmp_path / "value").write_bytes(b"T" + struct.pack("<QQ", 1, MB) + buffers[0].raw() + data)
    array = pickling.load_values([str(tmp_path / "value")], mapped=True)
    assert array.flags.aligned
    assert np.array_equal(array, np.arange(ITEMS))


def chain(pool, first, step, length):
    """Returns the last future of a chain, whose other futures are dropped before it starts."""
    for _ in range(length):
        first = pool.submit(step, first)
    pool.workers()  # a round trip, after the calls
    return first


def test_a_chain_works_in_one_array_and_writes_no_file(one_core, gate, traffic):
    def start(_):
        return np.zeros(ITEMS), []

    def step(value):
        array, seen = value
        array += 1
        return array, [*seen, array.ctypes.data]

    pool = one_core
    last = chain(pool, pool.submit(start, pool.submit(gate.hold)), step, 10)
    wait_until(gate.pids)
    gate.open()
    array, seen = last.result()
    assert (array == 10).all()
    # A value gets its file after a second, so a machine that stands still may cost a step or two.
    assert len(set(seen)) <= 3
    assert traffic("written", gate.pids()[0]) < 4 * MB


def test_a_call_cannot_change_what_the_call_before_it_still_has(one_core, gate):
    def start(_):
        sys.remembered = np.zeros(ITEMS)
        return sys.remembered

    def step(array):
        array += 1
        return array

    pool = one_core
    last = chain(pool, pool.submit(start, pool.submit(gate.hold)), step, 3)
    gate.open()
    assert (last.result() == 3).all()
    assert pool.submit(lambda: sys.remembered.sum()).result() == 0


def test_values_that_wait_for_their_reader_survive_the_calls_between(one_core, gate):
    pool = one_core
    held = pool.submit(gate.hold, ITEMS)
    total = pool.submit(
        lambda *arrays: [array.sum() for array in arrays],
        *(pool.submit(np.full, held, n) for n in range(5)),
    )
    pool.workers()
    gate.open()
    assert total.result() == [n * ITEMS for n in range(5)]


def test_a_value_that_its_runner_cannot_write_after_all_is_made_again(one_core, gate, tmp_path):
    def make(_):
        first = not (tmp_path / "made").exists()
        (tmp_path / "made").write_text("once" if first else "twice")
        limit = 1000 if first else resource.RLIM_INFINITY
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        return np.ones(ITEMS)

    pool = one_core
    # The reader has another environment, and so another runner, which needs the value's file.
    reader = pool.options(env={"OTHER": "1"})
    total = reader.submit(np.sum, pool.submit(make, pool.submit(gate.hold)))
    pool.workers()
    gate.open()
    assert total.result() == ITEMS
    assert (tmp_path / "made").read_text() == "twice"


def test_each_reader_has_a_mapping_of_its_own_that_outlasts_the_file(temporary, one_core):
    def spoil_and_keep(value):
        arrays = value[1:]
        sums = [array.sum() for array in arrays]
        for array in arrays:
            array[0] = 255
        sys.kept = arrays
        maps = Path("/proc/self/maps").read_text().count("/values/")
        aligned = all(array.ctypes.data % 64 == 0 for array in arrays)
        return sums, maps >= len(arrays), aligned, len(os.listdir("/proc/self/fd")) < len(arrays)

    pool, size = one_core, 300_001
    made = pool.submit(lambda: ["odd", *(np.full(size, n, np.uint8) for n in range(40))])
    for _ in range(2):
        sums = [n * size for n in range(40)]
        assert pool.submit(spoil_and_keep, made).result() == (sums, True, True, True)
    assert held_files(temporary)
    del made
    wait_until(lambda: not held_files(temporary))
    assert pool.submit(lambda: sys.kept[7][1:].sum()).result() == 7 * (size - 1)


def test_a_value_that_a_cleaner_removes_is_made_again(temporary, one_core):
    made = one_core.submit(np.arange, ITEMS)
    assert one_core.submit(len, made).result() == ITEMS
    (file,) = held_files(temporary)
    file.unlink()
    assert one_core.submit(np.sum, made).result() == np.arange(ITEMS).sum()


@pytest.fixture
def no_disk(temporary):
    """Makes $TMPDIR a folder of 12 MB in memory."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", temporary]
    if subprocess.run(mount, capture_output=True, check=False).returncode != 0:
        pytest.skip("it needs the right to mount")
    yield temporary
    subprocess.run(["umount", "--lazy", temporary], check=True)


def test_a_full_node_without_a_disk_keeps_to_its_budget_and_fails_no_call(no_disk, cluster):
    cluster("up", "--local-workers", 0)
    worker, _ = cluster.add_worker("--cpus", 2, "--mem", "40M")
    with sortie.Executor(dir=cluster.dir) as pool:
        made = [pool.submit(np.full, 2 * ITEMS, n) for n in range(20)]
        sums = [pool.submit(np.sum, each) for each in made]
        assert [each.result() for each in sums] == [2 * ITEMS * n for n in range(20)]
        wait_until(lambda: 0 < len(held_files(no_disk)) <= 5)  # a quarter of the memory
        # This is more than either the budget or the folder holds.
        assert pool.submit(np.sum, pool.submit(np.ones, 16 * ITEMS)).result() == 16 * ITEMS
        assert [each.result()[-1] for each in made] == list(range(20))
        folders = folders_of(no_disk)
        assert all(folder.exists() for folder in folders)
    worker.terminate()
    wait_until(lambda: not any(folder.exists() for folder in folders))


@pytest.mark.parametrize("server", ["there", "killed"])
def test_a_worker_that_must_leave_saves_its_values(cluster, server):
    cluster("up", "--local-workers", 0)
    worker, _ = cluster.add_worker("--cpus", 1)
    with sortie.Executor(dir=cluster.dir) as pool:
        made = pool.submit(os.urandom, MB)  # it would differ if it were made again
        start = pool.submit(lambda data: data[:16], made).result()
        assert not list(Path(cluster.dir).glob("blobs/*/value-*"))
        if server == "killed":
            cluster.kill_server()
        worker.send_signal(signal.SIGTERM)
        worker.wait(60)
        cluster("up", "--local-workers", 0)
        assert made.result(60)[:16] == start


def test_ranks_on_two_workers_each_hold_a_value_and_a_large_exception_arrives():
    def own_array():
        return np.full(ITEMS, int(os.environ["SORTIE_RANK"]) + 1)

    def fail(arrays):
        raise ValueError(arrays[1].tobytes())

    with sortie.Executor(local_workers=2, local_cpus=1) as pool:
        made = pool.options(ranks=2).submit(own_array)
        sums = pool.options(ranks=2).submit(lambda arrays: sum(arrays).sum(), made)
        assert sums.result() == [3 * ITEMS] * 2
        assert pool.submit(fail, made).exception().args == (np.full(ITEMS, 2).tobytes(),)


@pytest.fixture
def small_node(no_disk, tmp_path):
    """Returns a Python whose workers have 12 MB in $TMPDIR, and 8 MB in /dev/shm."""
    python = tmp_path / "python"
    python.write_text(
        "#!/bin/sh\nexec unshare --mount sh -c "
        f"""'mount -t tmpfs -o size=8m tmpfs /dev/shm && exec "$@"' - {sys.executable} "$@"\n"""
    )
    python.chmod(0o700)
    return python


def test_a_result_that_fits_nowhere_fails_only_its_call(small_node, scripts):
    script = """
        import sortie

        with sortie.Executor(local_cpus=1, dir="cluster") as pool:
            held = [pool.submit(bytes, 1 << 20) for _ in range(8)]
            print(repr(pool.submit(bytes, 13 << 20).exception()))
            # This fits only once the other values have made way for it.
            assert len(pool.submit(bytes, 10 << 20).result()) == 10 << 20
            assert [each.result() for each in held] == [bytes(1 << 20)] * 8
    """
    assert "OSError(28, 'the node has no room for a value of 13" in scripts.run(
        script, python=small_node
    )


def test_a_call_waits_for_the_room_that_the_inputs_of_other_calls_take(small_node, scripts):
    script = """
        import pathlib, time, sortie

        def hold(data):
            pathlib.Path(f"began-{data[0]}").touch()
            while not pathlib.Path("go").exists():
                time.sleep(0.01)
            return len(data)

        def until(condition):
            while not condition():
                time.sleep(0.01)

        def waits():
            return pathlib.Path("cluster/server.log").read_text().count("waits for other calls")

        with sortie.Executor(local_cpus=4, dir="cluster") as pool:
            calls = [pool.submit(hold, bytes([n]) * (7 << 20)) for n in range(2)]
            until(lambda: len(list(pathlib.Path().glob("began-*"))) == 2)
            late = [pool.submit(len, b"x" * (7 << 20)), pool.submit(bytes, 7 << 20)]
            until(lambda: waits() == 2 or any(each.done() for each in late))
            pathlib.Path("go").touch()
            print([each.result() for each in calls + late[:1]], len(late[1].result()))
    """
    assert scripts.run(script, python=small_node).strip() == f"{[7 * MB] * 3} {7 * MB}"


def test_a_call_gets_its_inputs_when_the_workers_folder_is_full(no_disk, cluster):
    cluster("up", "--local-cpus", 1)
    with sortie.Executor(dir=cluster.dir) as pool:
        made = pool.submit(bytes, MB)
        assert pool.submit(len, made).result() == MB
        for _ in range(2):  # the files of the first round may go only after it has ended
            with contextlib.suppress(OSError), open(no_disk / "filler", "ab") as filler:
                filler.write(bytes(12 * MB))
            assert pool.submit(len, made).result() == MB
