"""A Slurm pool whose nodes are said to share none of the user's files."""

import json
import shutil
from pathlib import Path


def test_an_mpi_program_travels_to_both_nodes_and_its_output_comes_back(standing, mpi_program):
    pool = {"provider": "slurm", "nodes": 2, "cpus": 1, "walltime": "5m", "shared_files": False}
    Path("site.yaml").write_text(json.dumps({"pools": {"apart": {**pool, "poll": "1s"}}}))
    shutil.copy(mpi_program(), "ranks")
    standing("up", "--site", "site.yaml")
    for more in ([], ["--scratch"]):
        standing("run", "--nodes", 2, "--stdout", "out", *more, "./ranks")
        assert Path("out").read_text() == "2 ranks sum to 1\n"
        Path("out").unlink()
    assert not (Path.home() / "sortie-tasks").exists()
