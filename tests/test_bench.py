"""The benchmarks still run. No speed is asserted: that is for a quiet machine."""

import math
import os
import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from bench.peers import publish
from bench.peers.bars import BARS, judge
from bench.peers.contest import Results
from bench.peers.field import PEERS
from bench.peers.measures import shortest_length
from bench.peers.sandbox import sandbox

from harness import ROOT, processes_with
from lab import faulty_disk

COLUMNS = ["Name", "Work", "sortie", "Baseline", "Ratio", "Bar", "Holds", "Journal synced"]


def bench(binary, scratch, *args):
    return subprocess.run(
        [ROOT / "bench" / "run", *args, "--binary", binary],
        env={**os.environ, "PYTHON": sys.executable, "TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
        check=False,
    )


def rows_of(done):
    assert done.returncode == 0, done.stderr
    table = [line for line in done.stdout.splitlines() if line.startswith("| ")]
    header, *rows = (line[2:-2].split(" | ") for line in table)
    assert header == COLUMNS
    assert {len(row) for row in rows} == {len(COLUMNS)}
    return [dict(zip(header, row)) for row in rows]


def test_quick_form_prints_every_row_and_leaves_nothing(binary, tmp_path):
    done = bench(binary, tmp_path, "--quick")
    rows = rows_of(done)
    assert Counter(row["Name"] for row in rows) == {
        "start": 1,
        "dashboard": 1,
        "watched": 1,
        "array": 2,
        "finished": 2,
        "idle": 3,
        "idle-256": 3,
        "workers-100": 3,
        "workers-10000": 8,
        "simulator": 2,
        "flat": 6,
        "queued": 2,
        **({} if faulty_disk.missing() else {"slow-disk": 1}),
        **({"slow-sync": 3} if shutil.which("strace") else {}),
    }
    for row in rows:
        assert re.match(r"-?\d[\d,.e-]* \S", row["sortie"]), row
        assert row["Baseline"] == "none" or float(row["Ratio"]) > 0, row
        assert row["Holds"] == "not judged"
    assert {row["Name"] for row in rows if row["Journal synced"] == "no"} == {"start", "simulator"}
    assert "- Hardware: " in done.stdout
    assert "- Versions: sortie " in done.stdout
    assert not processes_with(str(tmp_path / "sortie-bench-"))
    assert not list(tmp_path.iterdir())


def test_a_row_picked_by_name_is_judged_by_its_bar(binary, tmp_path):
    (row,) = rows_of(bench(binary, tmp_path, "--rounds", "2", "start"))
    assert (row["Name"], row["Bar"]) == ("start", "under 100 ms")
    milliseconds = float(row["sortie"].split()[0].replace(",", ""))
    if milliseconds != 100:  # which may have been rounded from either side
        assert row["Holds"] == ("yes" if milliseconds < 100 else "**no**")


def test_a_program_that_does_no_work_gets_no_figure(tmp_path):
    idler = tmp_path / "idler"
    idler.write_text("#!/bin/sh\n")
    idler.chmod(0o755)
    done = bench(idler, tmp_path, "start")
    assert done.returncode == 1
    assert "printed ''" in done.stderr
    assert "| start |" not in done.stdout
    for workload in ["commands", "mix"]:
        done = bench(idler, tmp_path, "peers", "sortie", workload)
        assert (done.returncode, done.stdout) == (1, "")
        assert re.search(r"\d+ processes were started, and the work needs", done.stderr)


def tables_of(done):
    """Each Markdown table, as a list of dicts."""
    assert done.returncode == 0, done.stderr
    tables = []
    for text in re.findall(r"(?:^\|.*\n)+", done.stdout, re.M):
        header, _, *rows = (line[2:-2].split(" | ") for line in text.splitlines())
        tables.append([dict(zip(header, row, strict=True)) for row in rows])
    return tables


def test_quick_form_of_peers_measures_every_workload_and_leaves_nothing(binary, tmp_path):
    if not all(map(shutil.which, ["mpicc.mpich", "mpicc.openmpi"])):
        pytest.skip("it needs MPICH and Open MPI")
    page = publish.PAGE.read_text()
    done = bench(binary, tmp_path, "peers", "--quick")
    plain, ranked, bars, workloads = tables_of(done)
    measured = {row["Runtime"]: set() for row in plain}
    for row in plain + ranked:
        for column, cell in list(row.items())[2:]:
            if note := re.fullmatch(r"\(note (\d+)\)", cell):
                assert f"\n{note[1]}. It " in done.stdout
            else:
                assert re.fullmatch(r"\d[\d,.e-]*|not reached", cell), row
                measured[row["Runtime"]].add(column.split(",")[0])
    every = {row["Workload"] for row in workloads}
    mpi = {name for name in every if name.startswith("mpi-")}
    assert measured == {
        "sortie": every,
        "sortie, standing cluster": every - mpi - {"mix"},
        "`xargs`": {"commands"},
        "A loop of `mpiexec`": mpi,
        "`ProcessPoolExecutor`": every - mpi - {"mix"},
    }
    assert [row["Journal"] for row in plain] == ["none", "synced", "none", "none", "none"]
    assert {bar["Workload"] for bar in bars} == every - {"grain"}  # its rivals need installing
    assert {bar["Holds"] for bar in bars} == {"not judged"}
    assert "- Versions: sortie " in done.stdout
    assert publish.PAGE.read_text() == page
    assert not processes_with(str(tmp_path / "sortie-bench-"))
    assert not list(tmp_path.iterdir())


def test_a_peer_that_hangs_or_fails_is_reported_and_leaves_nothing(binary, tmp_path, monkeypatch):
    scratch, xargs = tmp_path / "scratch", tmp_path / "xargs"
    scratch.mkdir()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for script, deadline, cause in [
        ("setsid sleep 600 & sleep 600", "0.5", "gave no figure within 0.5 s"),
        ("exit 3", "120", "failed: .* exit status 3"),
    ]:
        xargs.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo broken && exit\n{script}\n')
        xargs.chmod(0o755)
        done = bench(binary, scratch, "peers", "xargs", "commands", "--deadline", deadline)
        assert tables_of(done)[0][0]["commands, tasks/s"] == "(note 1)"
        assert re.search(f"^1. It {cause}.$", done.stdout, re.M), done.stdout
        assert not processes_with(str(scratch))


def test_a_choice_that_measures_nothing_is_refused(binary, tmp_path):
    done = bench(binary, tmp_path, "peers", "xargs", "calls")
    assert (done.returncode, done.stdout) == (1, "")
    assert "none of these runtimes does any of these workloads" in done.stderr


def test_a_trial_has_only_loopback(tmp_path):
    count = "echo figure $(PATH=$PATH:/usr/sbin ip -oneline link show up | wc -l)"
    with sandbox(["bash", "-c", count], "", tmp_path, dict(os.environ)) as trial:
        assert trial.next_figure(60) == 1


def test_bars_are_judged_by_medians_against_the_best_rival():
    results = Results(list(PEERS.values()), [])
    results.rounds.update(
        {
            ("sortie", "calls"): [1, 16_000, 99_000],
            ("process-pool", "calls"): [5_000],
            ("parsl", "calls"): [1_000],
            ("dask", "calls"): [300],
            ("sortie", "round-trip"): [1],
            ("parsl", "round-trip"): [4],
            ("ray", "round-trip"): [8],
            ("sortie", "grain"): [math.inf],
            ("dask", "grain"): [math.inf],
            ("sortie", "mix"): [1.04],
        }
    )
    verdicts = filter(None, (judge(bar, results) for bar in BARS))
    assert [(v.bar.workload, v.rival, v.holds, v.absent) for v in verdicts] == [
        ("calls", "process-pool", False, []),
        ("calls", "parsl", True, ["ray", "dragon"]),
        ("round-trip", "parsl", False, ["dask", "dragon"]),
        ("grain", "dask", False, ["parsl", "ray", "dragon"]),
        ("mix", "", True, []),
    ]


@pytest.mark.parametrize("guess", [1e-5, 0.009, 10])
def test_the_shortest_task_is_nine_times_a_fixed_overhead(guess):
    def busy(length):
        return length / (length + 0.001)

    assert shortest_length(busy, guess, 0.25) == pytest.approx(0.009)
    assert shortest_length(busy, guess, 0.005) == math.inf


def test_new_tables_replace_the_old_and_keep_the_prose(tmp_path):
    page = tmp_path / "peers.md"
    page.write_text(publish.PAGE.read_text())
    prose = page.read_text().partition(publish.MARK)[0]
    publish.write_page(page, "stale figures")
    publish.write_page(page, "fresh figures")
    assert page.read_text().startswith(prose + publish.MARK)
    assert page.read_text().endswith("(peers.svg)\n\nfresh figures\n")
    assert "stale" not in page.read_text()
