"""Python calls in containers."""

import importlib
import json
import os
import sys
import time
from pathlib import Path

import pytest

import sortie
from harness import alive, lines, wait_until
from sortie._client.job.sockets import address_of


@pytest.fixture
def pool():
    with sortie.Executor(local_cpus=2) as executor:
        yield executor


def test_calls_use_the_images_python_and_stay_warm(image, pool):
    def look(padding):
        import importlib.util

        import only_in_image

        has_pytest = importlib.util.find_spec("pytest") is not None
        facts = sys.executable, only_in_image.ANSWER, has_pytest, os.environ["FROM_IMAGE"]
        print("printed")
        return os.getpid(), facts, padding

    # The caller's packages are in sight, as they are when they lie in a home directory.
    arguments = {"SORTIE_CONTAINER_ARGS": f"--userns --bind {sys.prefix}"}
    boxed = pool.options(container=image, cpus=2, env=arguments)
    large = bytes(1 << 20)
    pid, facts, padding = boxed.submit(look, large).result()
    assert (facts, padding) == (("/image/bin/python3", 42, False, "image"), large)
    again = boxed.submit(look, b"")
    assert (again.result()[0], again.stdout) == (pid, "printed\n")
    outside = pool.options(cpus=2, env=arguments).submit(lambda: sys.executable)
    assert outside.result() == sys.executable


def test_an_actor_in_a_container_takes_calls_from_the_script_and_a_container(image, pool):
    class Inside(list):
        def python(self):
            return sys.executable

    boxed = pool.options(container=image)
    actor = boxed.actor(Inside)
    boxed.submit(lambda: actor.append(sys.executable)).result()
    assert actor.pop().result() == actor.python().result() == "/image/bin/python3"


def test_calls_in_containers_reach_each_other(image, pool):
    def greet():
        with importlib.import_module("_sortie.sockets").listen() as listener:
            listener.accept().send(0, 0, b"hello")

    def hear(address):
        sockets = importlib.import_module("_sortie.sockets")
        return sockets.connect(sockets.Address(*address)).receive()[2]

    boxed = pool.options(container=image)
    address = address_of(pool._job, boxed.submit(greet))
    assert boxed.submit(hear, tuple(address)).result() == b"hello"


def test_calls_on_a_pool_run_in_its_image(image):
    Path("site.yaml").write_text(f"pools: {{boxed: {{provider: local, container: {image}}}}}")
    with sortie.Executor(site="site.yaml") as pool:
        assert pool.submit(lambda: sys.executable).result() == "/image/bin/python3"


def test_an_mpi_call_runs_in_the_image(image, pool):
    def reduce():
        import only_in_image
        from mpi4py import MPI

        large = MPI.COMM_WORLD.bcast(bytes(1 << 20))
        return MPI.COMM_WORLD.allreduce(only_in_image.ANSWER), len(large), os.environ["UCX_TLS"]

    results = pool.options(container=image, ranks=2, time="2m").submit(reduce).result()
    assert results == [(84, 1 << 20, "^cma,tcp")] * 2  # over TCP it can hang in MPI_Finalize


def test_an_image_without_python_is_named(image, pool):
    future = pool.options(container=image, env={"PATH": "/bin"}).submit(int)
    with pytest.raises(Exception, match=f"no program .*python on the PATH of the image {image}"):
        future.result()


def test_a_daemons_runner_stays_warm_and_can_be_killed(engine, pool):
    def hang():
        Path("pid").write_text(f"{os.getpid()}\n")
        time.sleep(600)

    boxed = pool.options(container="app:1", cpus=2, env={"PATH": str(Path(sys.executable).parent)})
    pids = {boxed.submit(os.getpid).result() for _ in range(3)}
    future = boxed.submit(hang)
    pids.add(int(wait_until(lambda: lines(Path("pid")))[0]))
    assert len(pids) == len(engine.calls("run")) == 1
    future.kill()
    wait_until(lambda: not alive(*pids))


def test_a_pools_python_is_looked_for_in_its_image(image, tmp_path):
    keys = {"provider": "local", "cpus": 1, "container": str(image), "python": "python-absent"}
    (tmp_path / "site.yaml").write_text(json.dumps({"pools": {"p": keys}}))
    with sortie.Executor(site="site.yaml") as pool:
        assert "python-absent" in pool.submit(int).exception().reason


def test_a_warm_runners_container_is_removed_before_its_worker_exits(engine):
    with sortie.Executor(local_cpus=1) as pool:
        env = {"PATH": str(Path(sys.executable).parent)}
        assert pool.options(container="app:1", env=env).submit(int).result() == 0
    [started], [removed] = engine.calls("run"), wait_until(lambda: engine.calls("rm"))
    assert removed[-1] == started[started.index("--name") + 1]


def test_a_service_in_a_container_is_known_by_its_listener(either, pool):
    def serve():
        import socket

        with socket.create_server(("127.0.0.1", int(os.environ["SORTIE_PORT"]))):
            time.sleep(600)

    service = pool.options(container=either, service=True, startup_time=30).submit(serve)
    assert service.address().startswith("127.0.0.1:")


def test_runners_in_containers_hash_as_the_others_do(image, pool):
    boxed = [pool.options(container=image, env={"KEY": key}) for key in range(2)]
    futures = [each.submit(hash, "name") for each in [pool, *boxed]]
    assert len({future.result() for future in futures}) == 1
