"""Tasks that stay up, and those that wait for them."""

import os
import shlex
import signal
import socket
import subprocess
import sys

import pytest

from harness import ROOT, alive, lines, sortie, wait_until
from sortie import Executor, TaskError

SERVE = [sys.executable, str(ROOT / "tests/programs/serve.py"), "127.0.0.1"]


def call(variable):
    return f'cat < "/dev/tcp/${{{variable}/://}}"'


def pid_at(address):
    with socket.create_connection(tuple(address.strip().split(":"))) as connection:
        return int(connection.recv(20))


def test_a_service_is_found_again_after_it_and_the_server_have_died(cluster):
    cluster("up", "--local-cpus", 2)
    gate = "until [ -e gate ]; do sleep 0.02; done; exec "
    job = cluster.submit("--service", "--name", "my-db", "--shell", gate + shlex.join(SERVE))
    user = cluster.submit("--after", "my-db", "--shell", call("SORTIE_SERVICE_MY_DB"))
    wait_until(lambda: "has not yet opened the port" in cluster("tasks", job).stdout)
    assert f"waits for the service of job {job}" in cluster.json("status", user)["reason"]
    cluster("address", job, "--timeout", "0.1s", code=124)

    open("gate", "w").close()
    address = cluster("address", "my-db").stdout.strip()
    first = pid_at(address)
    cluster("wait", user)
    assert cluster("logs", user).stdout == str(first)
    [view] = cluster.json("status", job)["services"]
    assert (view["ready"], view["host"]) == (True, socket.gethostname())
    assert view["pages"] == [{"name": "Its page", "url": f"http://localhost:{view['port']}/"}]
    assert f"ready at {address}" in cluster("status").stdout

    cluster.kill_server()
    assert cluster.json("tasks", job)[0]["address"] == address
    cluster("up")
    assert pid_at(cluster("address", job).stdout) == first

    os.kill(first, signal.SIGKILL)
    wait_until(lambda: cluster.json("tasks", job)[0]["attempts"] == 2)
    told = cluster("run", "--after", job, "--shell", call("SORTIE_SERVICE")).stdout
    assert int(told) == pid_at(cluster("address", job).stdout) != first

    cluster("cancel", job)
    assert "was canceled" in cluster("address", job, code=None).stderr
    assert not alive(int(told))


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--retries", 1, "--shell", "exit 3"], 3, "ended 2 times in a row"),
        (["--retries", 0, "true"], 1, "must stay in the foreground"),
        (["--startup-time", "0.2s", "sleep", 600], 124, "make it listen on $SORTIE_PORT"),
        (["--time", "0.5s", *SERVE], 124, "used up its time limit of 500ms"),
        (["--creates", "x", "true"], 2, "a service stays up"),
    ],
)
def test_a_service_that_cannot_stay_up_says_why(flags, code, words):
    assert words in sortie("run", "--service", *flags, code=code).stderr


@pytest.mark.parametrize("ranks", ["", "ranks: 1"])
def test_a_workflow_ends_when_only_its_services_are_left(tmp_path, ranks):
    (tmp_path / "flow.yaml").write_text(f"""
steps:
  db:
    run: exec {shlex.join(SERVE)}
    service: true
    array: 1-2
    {ranks}
  query:
    run: {call("SORTIE_SERVICE_DB")}; echo
    after_each: db
""")
    done = sortie("run", "--file", "flow.yaml", "--local-cpus", 3, cwd=tmp_path)
    pids = set(map(int, done.stdout.split()))
    assert len(pids) == 2
    assert not any(map(alive, pids))


def test_a_service_has_time_to_save_when_its_job_ends_and_fails_if_it_is_killed(tmp_path):
    def run(text, at_the_end, code):
        (tmp_path / "db").write_text(f"trap '{at_the_end}' TERM; {shlex.join(SERVE)} & wait")
        steps = f"db: {{run: '{text}', service: true}}, use: {{run: ls, after: db}}"
        (tmp_path / "flow.yaml").write_text(f"steps: {{{steps}}}")
        return sortie("run", "--file", "flow.yaml", "--local-cpus", 2, cwd=tmp_path, code=code)

    run("bash db; echo unreached", "sleep 2.5; touch saved", code=0)  # other tasks have 2 s
    assert (tmp_path / "saved").exists()
    assert "before it had shut down" in run("exec bash db", "kill -KILL $$", code=1).stderr


def test_a_service_that_is_between_attempts_when_its_job_ends_has_not_failed(cluster):
    cluster("up", "--local-workers", 0)
    keeper, _ = cluster.add_worker()
    with Executor(dir=cluster.dir) as pool:
        service = pool.options(service=True).shell(SERVE)
        service.address()
        keeper.terminate()
        cluster.await_count(pool.job_id, "waiting", 1)
    assert service.result().returncode == 0


def test_an_executors_services_end_with_it():
    def serve():
        with socket.create_server(("127.0.0.1", int(os.environ["SORTIE_PORT"]))) as server:
            while True:
                server.accept()[0].sendall(str(os.getpid()).encode())

    with Executor(local_cpus=3) as pool:
        services = pool.options(service=True)
        called, command = services.submit(serve), services.shell(SERVE)
        pids = [pid_at(called.address()), pid_at(command.address())]
        with pytest.raises(TypeError, match="pass its address"):
            pool.submit(print, called).result()
        with pytest.raises(TypeError, match="only a service"):
            pool.submit(int).address()
        with pytest.raises(subprocess.CalledProcessError):
            services.options(retries=0).shell("exit 3").address()
        with pytest.raises(TaskError, match="did not open port"):
            services.options(startup_time=0.1).shell("sleep 600").address()
    assert called.result() is None
    assert command.result().returncode == 0
    assert not any(map(alive, pids))


LISTENER = """
import os, socket, time

def at(gate):
    while not os.path.exists(gate):
        time.sleep(0.02)

with open("port", "w") as file:
    print(os.environ["SORTIE_PORT"], file=file)
at("open")
if os.fork() == 0:  # as a daemon does
    os.setsid()
    if os.fork() == 0:
        with socket.create_server(("127.0.0.1", int(os.environ["SORTIE_PORT"]))):
            at("close")
        at("reopen")
        with socket.create_server(("127.0.0.1", int(os.environ["SORTIE_PORT"]))):
            at("end")
    os._exit(0)
at("end")
"""


def test_a_service_is_ready_only_while_it_listens_itself(cluster, tmp_path):
    cluster("up", "--local-cpus", 2)
    service = ["--service", "--shell", "echo $SORTIE_PORT > mute; exec sleep 600"]
    mute = cluster.submit("--name", "mute", "--startup-time", "1.5s", *service)
    [port] = wait_until(lambda: lines(tmp_path / "mute"))
    with socket.create_server(("127.0.0.1", int(port))):
        job = cluster.submit("--service", "--", sys.executable, "-c", LISTENER)
        assert "has never been ready" in cluster("address", mute, code=1).stderr
    told = cluster("run", "--after", mute, "--", "true", code=1).stderr
    assert "(mute)" in told
    assert "--state failed" not in told

    (tmp_path / "open").touch()
    address = cluster("address", job).stdout
    (tmp_path / "close").touch()
    wait_until(lambda: "has closed the port" in cluster("status").stdout)
    user = cluster.submit("--after", job, "--", "true")
    assert cluster.counts(user)["waiting"] == 1
    (tmp_path / "reopen").touch()
    cluster("wait", user)
    assert cluster("address", job).stdout == address
    assert cluster.json("tasks", job)[0]["attempts"] == 1
