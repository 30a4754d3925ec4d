"""What an interactive user sees: progress, an executor's workers, and Ctrl-C."""

import itertools
import json
import os
import re
import signal
import sys
import threading
import time
import traceback

import pytest

import sortie
from harness import alive, wait_until

kinds_of_map = pytest.mark.parametrize(
    "how", [{}, {"chunksize": 3}, {"buffersize": 8}], ids=["adaptive", "chunks", "buffered"]
)


@kinds_of_map
def test_progress_counts_every_item(pool, capsys, how):
    assert list(pool.map(abs, range(200), progress=True, **how)) == list(range(200))
    shown = []
    wait_until(lambda: shown.append(capsys.readouterr().err) or "".join(shown).endswith("\n"))
    assert re.match(r"abs: 100%.* 200/200 ", "".join(shown).split("\r")[-1])


def test_progress_moves_while_the_first_item_is_held_and_nothing_is_read(pool, gate, capsys):
    def work(n, hold=gate.hold):
        time.sleep(0.15 * n)  # past the pause between two drawings
        return n or hold(n)

    results = pool.map(work, iter(range(3)), progress=True)
    wait_until(lambda: re.search("[12]/3", capsys.readouterr().err))
    gate.open()
    assert list(results) == [0, 1, 2]


def test_progress_of_endless_input_has_no_total(pool, capsys):
    results = pool.map(abs, itertools.count(), buffersize=1, progress=True)
    assert list(itertools.islice(results, 50)) == list(range(50))
    results.close()
    assert re.match(r"abs: (49|50|51)it .*\n", capsys.readouterr().err.split("\r")[-1])


def test_tqdm_is_needed_only_for_progress(pool, monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm", None)
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    assert list(pool.map(abs, [-1])) == [1]
    with pytest.raises(ModuleNotFoundError, match="pip install tqdm"):
        pool.map(abs, [-1], progress=True)


def test_an_executor_shows_its_workers_as_text(tmp_path, gate):
    site = tmp_path / "site.yaml"
    keys = {"provider": "local", "cpus": 2, "labels": {"note": "<script>&"}}
    site.write_text(json.dumps({"pools": {"small": keys}}))
    with sortie.Executor(site=site, name="<b>sweep") as pool:
        assert "no workers" in pool._repr_html_()
        pool.submit(gate.hold)
        wait_until(gate.pids)
        page = pool._repr_html_()
        gate.open()
    cells = re.findall("<td>(.*?)</td>", page)
    assert cells[:4] == [os.uname().nodename, "small", "busy", "1 of 2"]
    assert "note=&lt;script&gt;&amp;" in cells[-1]
    assert "job 1 (&lt;b&gt;sweep)</strong>: 1 worker, 2 cores" in page
    assert "shut down" in pool._repr_html_()
    assert repr(pool) == "<sortie.Executor of job 1 (<b>sweep), shut down>"


def interrupt_when(condition):
    """Presses Ctrl-C, as a notebook's stop button does, once the main thread is in the executor."""
    main = threading.main_thread().ident

    def is_inside():
        files = [frame.filename for frame in traceback.extract_stack(sys._current_frames()[main])]
        return any(
            name.endswith(("/maps/fixed.py", "/maps/adaptive.py", "/_base.py")) for name in files
        )

    def press():
        wait_until(lambda: condition() and is_inside())
        signal.pthread_kill(main, signal.SIGINT)

    threading.Thread(target=press).start()


@pytest.fixture
def ctrl_c():
    """A test run in the background inherits a SIGINT that is ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield interrupt_when
    signal.signal(signal.SIGINT, before)


@kinds_of_map
def test_ctrl_c_ends_a_map_and_leaves_the_executor_ready(pool, gate, ctrl_c, how):
    results = pool.map(gate.hold, range(100), **how)
    with pytest.raises(KeyboardInterrupt):
        ctrl_c(lambda: len(gate.pids()) == 4)
        next(results)
    wait_until(lambda: not any(map(alive, gate.pids())))
    assert pool.options(cpus=4).submit(abs, -1).result() == 1


def test_ctrl_c_ends_a_map_that_is_still_reading_its_input(pool, gate, ctrl_c):
    def items():
        yield from range(8)
        ctrl_c(lambda: len(gate.pids()) == 4)
        threading.Event().wait()

    with pytest.raises(KeyboardInterrupt):
        pool.map(gate.hold, items(), chunksize=1)
    assert pool.options(cpus=4).submit(abs, -1).result() == 1


def test_display_and_ctrl_c_return_while_the_server_is_away(cluster, gate, ctrl_c):
    cluster("up", "--local-cpus", 1)
    with pytest.raises(KeyboardInterrupt), sortie.Executor(dir=cluster.dir) as pool:
        future = pool.submit(gate.hold)
        wait_until(gate.pids)
        cluster.kill_server()
        assert "busy or away" in pool._repr_html_()
        ctrl_c(lambda: True)
        future.result()
    assert future.cancelled()
    gate.open()
    cluster("up")
