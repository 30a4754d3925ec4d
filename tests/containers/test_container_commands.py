"""Commands and MPI programs in containers."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import alive, lines, processes_with, sortie, wait_until


def run(image, *args, **options):
    return sortie("run", "--container", image, *args, **options)


@pytest.mark.parametrize("runtime", ["apptainer", "singularity"])
def test_a_program_that_only_the_image_has_runs(image, runtime):
    stated = f"SORTIE_CONTAINER_RUNTIME={runtime}"
    done = run(image, "--env", stated, "inside", "$(x) `y` 'z")
    assert (done.stdout, done.stderr) == ("inside $(x) `y` 'z\n", "")


def test_a_sif_file_is_found_from_where_it_was_submitted(image, tmp_path):
    small = tmp_path / "small"
    subprocess.run(["cp", "-al", image, small], check=True)
    subprocess.run(["rm", "-r", small / "image/lib", *small.glob("lib/*/libmpich*")], check=True)
    build = ["apptainer", "--silent", "build", "--mksquashfs-args=-noI -noD -noF", "a-1.sif", small]
    subprocess.run(build, check=True)
    assert run("a-{index}.sif", "--array", 1, "--cwd", "/", "inside").stdout == "inside\n"


def test_a_scratch_folder_is_in_the_container(image):
    Path("in").write_text("text\n")
    Path("sub").mkdir()
    Path("sub/image").symlink_to(image)
    files = ["--scratch", "--cwd", "sub", "--reads", "../in", "--creates", "out"]
    run("./image", *files, "--shell", "cat ../in > out; inside >> out; echo > junk")
    assert Path("sub/out").read_text() == "text\ninside\n"
    assert not Path("sub/junk").exists()


def test_what_was_set_for_the_task_wins_over_the_image(either, monkeypatch):
    for name in ("FROM_IMAGE", "CONTESTED", "INHERITED"):
        monkeypatch.setenv(name, "host")
    show = 'echo "$FROM_IMAGE $CONTESTED $INHERITED $SORTIE_CPUS $ODD"; uname -n; echo "$PATH"'
    odd = "$(touch bad), 'a' \"b\"\nc"
    done = run(either, "--env", "CONTESTED=host", "--env", f"ODD={odd}", "--shell", show)
    assert done.stdout.startswith(f"image host host 1 {odd}\n{os.uname().nodename}\n")
    assert done.stdout.endswith("bin:/bin\n")
    assert not Path("bad").exists()


def test_the_tasks_variables_do_not_steer_the_runtime(image):
    steering = ["--env", "PATH=/image/bin", "--env", "APPTAINER_BIND=/no/such/folder"]
    assert run(image, *steering, "inside").stdout == "inside\n"


def test_a_contained_task_has_its_directory_and_variables(image, tmp_path, monkeypatch):
    monkeypatch.setenv("SORTIE_CONTAINER_ARGS", "--userns --containall")
    odd = tmp_path / "a:b, c"
    odd.mkdir()
    (tmp_path / "link").symlink_to(odd)
    monkeypatch.setenv("INHERITED", "host")
    done = run(image, "--cwd", "link", "--shell", 'echo "$SORTIE_CPUS$INHERITED" > made; pwd')
    assert (done.stdout, (odd / "made").read_text()) == (f"{tmp_path}/link\n", "1\n")
    assert run(image, "--cwd", "/image/data", "--shell", "pwd").stdout == "/image/data\n"


def test_cores_and_gpus_are_the_tasks_own(either):
    show = "echo $CUDA_VISIBLE_DEVICES; grep Cpus_allowed_list /proc/self/status"
    both = f"touch $SORTIE_INDEX; until [ -e 0 -a -e 1 ]; do sleep 0.02; done; {show}"
    flags = ["--local-cpus", 2, "--local-gpus", 2, "--gpus", 1, "--array", "0-1"]
    seen = run(either, *flags, "--shell", both).stdout.splitlines()
    assert sorted(seen[::2]) == ["0", "1"]
    if len(os.sched_getaffinity(0)) >= 2:
        assert len({int(line.split()[1]) for line in seen[1::2]}) == 2


def test_memory_is_limited(either):
    hog = ["dd", "if=/dev/zero", "of=/dev/null", "bs=300M"]
    done = run(either, "--mem", "150M", "--time", "60s", *hog, code=None)
    assert "over its limit of 150M" in done.stderr


def test_a_contained_tasks_load_counts_once(either, cluster):
    cluster("up")
    cluster.submit("--container", either, "dd", "if=/dev/zero", "of=/dev/null", "bs=200M")

    def whole():
        load = cluster.json("workers")[0]["load"]
        return load and load["cpus"] > 0.05 and load["mem"] > 200 << 20 and load

    assert wait_until(whole)["mem"] < 400 << 20


def test_exit_codes_and_missing_programs(either):
    run(either, "--shell", "exit 42", code=42)
    run(either, "--shell", "kill -SEGV $$", code=128 + signal.SIGSEGV)
    assert (
        f"no program absent on the PATH of the image {either}"
        in run(either, "absent", code=127).stderr
    )
    assert (
        "no directory /absent, on the node or in"
        in run(either, "--cwd", "/absent", "true", code=1).stderr
    )


def test_ranks_reach_pmi(either, mpi_program):
    program = "ranks" if isinstance(either, Path) else mpi_program()
    assert run(either, "--local-cpus", 3, "--ranks", 3, program).stdout == "3 ranks sum to 3\n"


def test_open_mpi_starts_by_the_images_own_mpirun(image):
    assert (
        run(image, "--local-cpus", 2, "--ranks", 2, "ranks-openmpi").stdout == "2 ranks sum to 1\n"
    )


def stubborn(cluster, image):
    """Starts a task that outlasts SIGTERM and has a daemon. Returns its job and their pids."""
    daemon = "setsid sh -c 'trap \"\" TERM; echo $$ >> pids; exec sleep 600' &"
    wait = "while :; do sleep 0.02 || true; done"
    text = f"trap 'touch told' TERM; {daemon} echo $$ >> pids; {wait}"
    job = cluster.submit("--container", image, "--lost-retries", 0, "--shell", text)
    wait_until(lambda: len(lines(Path("pids"))) == 2)
    return job, lines(Path("pids"))


def test_cancel_leaves_nothing(either, cluster, request):
    cluster("up")
    job, pids = stubborn(cluster, either)
    cluster("cancel", job)
    wait_until(lambda: not any(map(alive, pids)))
    assert Path("told").exists()
    if isinstance(either, Path):
        wait_until(lambda: not processes_with(f"SORTIE_DIR={cluster.dir}\0"))
    else:
        engine = request.getfixturevalue("engine")
        [started], [removed] = engine.calls("run"), wait_until(lambda: engine.calls("rm"))
        assert removed == ["docker", "rm", "--force", started[started.index("--name") + 1]]


def test_a_killed_worker_leaves_no_container_running(engine, cluster):
    cluster("up")
    _, pids = stubborn(cluster, "app:1")
    os.kill(cluster.json("workers")[0]["pid"], signal.SIGKILL)
    wait_until(lambda: not any(map(alive, pids)))


def test_a_missing_image_or_runtime_is_named(engine, binary, monkeypatch):
    assert "--container: there is no image app.sif" in run("app.sif", "true", code=2).stderr
    assert "Unable to find image 'missing'" in run("missing", "true", code=125).stderr
    monkeypatch.setenv("PATH", str(binary.parent))
    assert "app:1 needs docker, and the PATH has no" in run("app:1", "true", code=126).stderr


def test_a_broken_image_is_named(apptainer):
    Path("broken.sif").write_text("not an image")
    assert "broken.sif" in run("broken.sif", "true", code=255).stderr


def test_a_pools_image_setup_and_env(image):
    Path("tools").mkdir()
    Path("site.yaml").write_text(f"""
pools:
  boxed:
    provider: local
    container: {image}
    container_runtime: singularity
    container_args: --bind "$HOME":/image/data
    setup: export PATH={Path.cwd()}/tools:$PATH FROM_IMAGE=setup
    env: {{CONTESTED: pool}}
""")
    (Path.home() / "bound").write_text("bound\n")
    show = "inside $FROM_IMAGE $CONTESTED $PATH; cat /image/data/bound"
    done = sortie("run", "--site", "site.yaml", "--shell", show)
    assert done.stdout.startswith(f"inside setup pool {Path.cwd()}/tools:/image/bin:/usr/bin:/bin:")
    assert done.stdout.endswith("\nbound\n")


@pytest.mark.parametrize(
    "keys",
    [
        {"type": "apptainer", "uri": "{image}", "cmd_options": "-B $HOME:/image/data"},
        {
            "type": "custom",
            "cmd_options": "apptainer exec --userns -B $HOME:/image/data -B {{EXECUTOR_RUNDIR}} "
            "{image} {{EXECUTOR_LAUNCH_CMD}}",
        },
    ],
    ids=lambda keys: keys["type"],
)
def test_an_endpoint_configs_keys_put_tasks_in_the_image(image, keys):
    engine = {f"container_{key}": value.format(image=image) for key, value in keys.items()}
    Path("config.yaml").write_text(
        json.dumps({"engine": {"type": "GlobusComputeEngine", **engine}})
    )
    (Path.home() / "bound").write_text("#!/bin/sh\ninside bound\n")
    (Path.home() / "bound").chmod(0o755)
    done = sortie("run", "--site", "config.yaml", "--cwd", "/image", "--", "data/bound")
    assert done.stdout == "inside bound\n"


def test_a_custom_runtime_needs_to_mount_only_one_folder(image, monkeypatch):
    command = (
        "apptainer --silent exec --userns -c -B {EXECUTOR_RUNDIR} {IMAGE} {EXECUTOR_LAUNCH_CMD}"
    )
    monkeypatch.setenv("SORTIE_CONTAINER_RUNTIME", "custom")
    monkeypatch.setenv("SORTIE_CONTAINER_ARGS", command)
    assert run(image, "--cwd", "/image", "--shell", "inside $PWD").stdout == "inside /image\n"


def test_a_dry_run_prints_lines_that_do_the_same(image):
    flags = ["--array", "1", "--env", "A=a {index}", "--shell", 'inside "$A" {index}']
    line = run(image, "--dry-run", *flags).stdout
    assert subprocess.check_output(["bash", "-c", line], text=True) == "inside a 1 1\n"


def test_a_contained_task_has_its_submitters_input_umask_and_limits(either, cluster):
    cluster("up")
    strict = ["bash", "-c", 'umask 077; ulimit -S -n 200 -s 4000; exec "$@"', "-"]
    show = "read x; echo $x $(umask) $(ulimit -n) $(ulimit -s)"
    done = cluster("run", "--container", either, "--shell", show, input="given\n", prefix=strict)
    assert done.stdout == "given 0077 200 4000\n"


def test_work_in_the_background_of_a_container_is_finished(either):
    sortie("run", "--container", either, "sh", "-c", "(sleep 0.5; echo whole) > out &")
    assert Path("out").read_text() == "whole\n"


def test_shell_text_names_its_failed_command(either):
    done = run(either, "--shell", "cat missing | cat; echo on", code=1)
    assert done.stdout == "" and "code 1 at `cat missing`" in done.stderr


def test_shell_text_stops_in_an_image_with_no_bash(image):
    small = Path("small").resolve()
    shutil.copytree(image, small, symlinks=True, ignore=shutil.ignore_patterns("bash", "image"))
    done = run(small, "--shell", "echo ${BASH_VERSION:-sh}; cat missing | cat; echo on", code=1)
    assert done.stdout == "sh\n" and "code 1 at `cat missing`" in done.stderr
    assert "no bash here" in run(small, "--shell", "cat missing | cat || exit", code=2).stderr
