"""The benchmarks still run. No speed is asserted: that is for a quiet machine."""

import math
import os
import re
import shutil
import subprocess
import sys
from collections import Counter, defaultdict

import pytest
from bench.peers import publish, report
from bench.peers.comparison import Results
from bench.peers.measures import shortest_length
from bench.peers.runtimes import PEERS
from bench.peers.sandbox import sandbox
from bench.peers.targets import TARGETS, judge
from bench.peers.workloads import WORKLOADS

from harness import ROOT, processes_with
from lab import faulty_disk

COLUMNS = ["Name", "Work", "sortie", "Baseline", "Ratio", "Target", "Met", "Journal synced"]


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
        "results": 6,
        "idle": 3,
        "idle-256": 3,
        "workers-100": 3,
        "workers-10000": 8,
        "simulator": 2,
        "flat": 6,
        "queued": 2,
        **({"make": 2} if shutil.which("make") else {}),
        **({} if faulty_disk.missing() else {"slow-disk": 1}),
        **({"slow-sync": 3} if shutil.which("strace") else {}),
    }
    for row in rows:
        assert re.match(r"-?\d[\d,.e-]* \S", row["sortie"]), row
        assert row["Baseline"] == "none" or float(row["Ratio"]) > 0, row
        assert row["Met"] == "not checked"
    unsynced = {row["Name"] for row in rows if row["Journal synced"] == "no"}
    assert unsynced - {"make"} == {"start", "simulator"}
    assert "- Hardware: " in done.stdout
    assert "- Versions: sortie " in done.stdout
    assert not processes_with(str(tmp_path / "sortie-bench-"))
    assert not list(tmp_path.iterdir())


def test_a_row_picked_by_name_is_checked_against_its_target(binary, tmp_path):
    (row,) = rows_of(bench(binary, tmp_path, "--rounds", "2", "start"))
    assert (row["Name"], row["Target"]) == ("start", "under 100 ms")
    milliseconds = float(row["sortie"].split()[0].replace(",", ""))
    if milliseconds != 100:  # which may have been rounded from either side
        assert row["Met"] == ("yes" if milliseconds < 100 else "**no**")


def test_a_program_that_does_no_work_gets_no_figure(tmp_path):
    lazy_binary = tmp_path / "lazy_binary"
    lazy_binary.write_text("#!/bin/sh\n")
    lazy_binary.chmod(0o755)
    done = bench(lazy_binary, tmp_path, "start")
    assert done.returncode == 1
    assert "printed ''" in done.stderr
    assert "| start |" not in done.stdout
    for workload in ["commands", "mix"]:
        done = bench(lazy_binary, tmp_path, "peers", "sortie", workload)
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
    *figures, skipped, sizes, targets = tables_of(done)
    every = {row["Workload"].strip("`") for row in sizes}
    assert every == set(WORKLOADS)
    measured = defaultdict(set)
    kinds = dict.fromkeys(workload.kind for workload in WORKLOADS.values())
    for kind, table in zip(kinds, figures, strict=True):
        for workload in (workload for workload in WORKLOADS.values() if workload.kind == kind):
            for row in table:
                cell = row[f"{workload.title} ({workload.unit})"]
                assert re.fullmatch(r"\d[\d,.e-]*|not reached", cell), row
                measured[row["Runtime"]].add(workload.name)
    explained = defaultdict(set)
    for row in skipped:
        assert re.fullmatch(r"It .+\.", row["Why"])
        for runtime in row["Runtime"].split("; "):
            explained[runtime].update(re.findall(r"[\w-]+", row["Workloads"]))
    for runtime, names in measured.items():
        assert explained[runtime] == every - names
    mpi = {name for name in every if name.startswith("mpi-")}
    actors = {"actor-turns", "actor-calls"}
    assert measured == {
        "sortie": every,
        "sortie, standing cluster": every - mpi - actors - {"mix"},
        "`xargs`": {"commands"},
        "A loop of `mpiexec`": mpi,
        "`ProcessPoolExecutor`": every - mpi - actors - {"mix"},
    }
    # The rivals in the others need installing.
    assert {target["Workload"] for target in targets} == every - actors - {"grain"}
    assert {target["Met"] for target in targets} == {"not checked"}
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
        (figure,), (skipped,), *_ = tables_of(done)
        assert figure == {"Runtime": "`xargs`", "Rate (tasks/s)": "no result"}
        assert re.fullmatch(f"It {cause}.", skipped["Why"]), done.stdout
        assert not processes_with(str(scratch))


def test_a_choice_that_measures_nothing_is_refused(binary, tmp_path):
    done = bench(binary, tmp_path, "peers", "xargs", "calls")
    assert (done.returncode, done.stdout) == (1, "")
    assert "none of these runtimes does any of these workloads" in done.stderr


def test_a_trial_has_only_loopback(tmp_path):
    count = "echo figure $(PATH=$PATH:/usr/sbin ip -oneline link show up | wc -l)"
    with sandbox(["bash", "-c", count], "", tmp_path, dict(os.environ)) as trial:
        assert trial.next_figure(60) == 1


def test_targets_are_checked_by_medians_against_the_best_rival():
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
    verdicts = filter(None, (judge(target, results) for target in TARGETS))
    assert [(v.target.workload, v.rival, v.is_met, v.absent) for v in verdicts] == [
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


def test_the_manual_has_the_tables_that_a_run_would_write():
    results = Results(list(PEERS.values()), list(WORKLOADS.values()))
    results.causes["xargs", "calls"] = "runs no Python calls"
    written = report.markdown(results)
    headings = re.findall(r"^(?:## |\| Runtime |\| Workload ).*", written, re.M)
    page = publish.PAGE.read_text().partition(publish.MARK)[2]
    assert [line for line in page.splitlines() if line in headings] == headings
    assert "Target" not in written


def test_new_tables_replace_the_old_and_keep_the_prose(tmp_path):
    page = tmp_path / "peers.md"
    page.write_text(publish.PAGE.read_text())
    prose = page.read_text().partition(publish.MARK)[0]
    publish.write_page(page, "stale figures")
    publish.write_page(page, "fresh figures")
    assert page.read_text().startswith(prose + publish.MARK)
    assert page.read_text().endswith("(peers.svg)\n\nfresh figures\n")
    assert "stale" not in page.read_text()
