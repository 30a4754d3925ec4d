"""A pool's image on a real Slurm."""

import itertools
from pathlib import Path

from harness import Cluster, sortie


def test_ranks_in_an_image_span_nodes_under_each_launcher(image, lab, tmp_path, monkeypatch):
    # UCX takes the lab's nodes for one host, but each has its own /dev/shm.
    monkeypatch.setenv("UCX_POSIX_DIR", ".")
    monkeypatch.setenv("UCX_TLS", "posix,self")  # over TCP, MPICH 4.0 can hang in MPI_Finalize
    pool = f"{{provider: slurm, nodes: 2, walltime: 10m, container: {image}}}"
    Path("site.yaml").write_text(f"pools: {{boxed: {pool}}}")
    cluster = Cluster(tmp_path / "cluster", lab.on("login"))
    cluster("up", "--site", "site.yaml")
    try:
        launchers = itertools.product(["auto", "srun"], ["ranks", "ranks-openmpi"])
        for command in (["--mpi", *each] for each in launchers):
            done = cluster("run", "--nodes", 2, "--time", "1m", *command)
            assert done.stdout == "2 ranks sum to 1\n", command
        done = cluster("run", "--gpus", 1, "--shell", "inside $CUDA_VISIBLE_DEVICES")
        assert done.stdout in ("inside 0\n", "inside 1\n")
    finally:
        cluster.close()


def test_a_rank_in_an_image_sees_its_launchers_files(image, lab):
    seen = "[ -d $PMIX_SERVER_TMPDIR ] && echo seen"
    run = ["run", "--container", image, "--nodes", 2, "--mpi", "srun", "--shell", seen]
    inside = [*lab.on("login"), "env", "SLURM_MPI_TYPE=pmix", "salloc", "--quiet", "-N2"]
    assert sortie(*run, prefix=inside).stdout == "seen\n" * 2
    # The lab's nodes share /tmp, where they would race to make the same folder.
    private = "[ -d /dev/shm/spmix_appdir_* ] && echo seen"
    assert sortie(*run[:-1], private, prefix=inside).stdout == "seen\n" * 2
