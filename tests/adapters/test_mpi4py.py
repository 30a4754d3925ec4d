"""MPIPoolExecutor, in scripts as users write them, with real mpi4py on MPICH and Open MPI."""

import contextlib
import os
import select
import signal
import socket
import ssl
import subprocess
import sys
import textwrap
import venv
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import ROOT, lines, processes_with, wait_until
from sortie._adapters.keys import new_key
from sortie._client.job import job
from sortie.mpi4py import MPIPoolExecutor, _connection, get_comm_workers

LIBRARIES = {"mpich": "libmpich.so.12", "openmpi": "libmpi.so.40"}
PRELUDE = """\
import itertools, os, sys, threading, time
from pathlib import Path
from sortie.mpi4py import BrokenExecutor, MPIPoolExecutor, TimeoutError, wait

def hold(note):
    Path(note).touch()
    until("open")
    return note

def until(*names):
    while not all(map(os.path.exists, names)):
        time.sleep(0.005)

def raised(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except BaseException as error:
        return error
"""
# Naming the communicator is what makes the workers the ranks of one task.
WORKERS = {"tasks": "", "ranks": "from sortie.mpi4py import get_comm_workers\n"}


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=WORKERS)
def prelude(request, monkeypatch):
    """Starts a script for either kind of worker, on a machine where mpi4py cannot be imported."""
    Path("mpi4py.py").write_text("raise SystemExit('there is no MPI here')")
    monkeypatch.setenv("PYTHONPATH", os.getcwd(), prepend=os.pathsep)
    return PRELUDE + WORKERS[request.param]


def write(*parts):
    Path("script.py").write_text("\n".join(map(textwrap.dedent, parts)))
    return "script.py"


def python(*args, code=0, launcher=""):
    command = [*launcher.split(), sys.executable, *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def test_calls_and_maps(prelude):
    script = """
    class Odd(Exception):
        pass

    def refuse(x):
        raise Odd(x)

    def say():
        print("to stdout")
        print("to stderr", file=sys.stderr)

    if __name__ == "__main__":
        with MPIPoolExecutor(2) as pool:
            assert pool.bootup() is pool and pool.num_workers == 2
            assert pool.submit(dict, fn=1, self=2).result() == {"fn": 1, "self": 2}
            assert list(pool.map(pow, [2, 3, 4], [2] * 9, chunksize=2)) == [4, 9, 16]
            assert sum(pool.starmap(pow, [(n, 1) for n in range(1000)], unordered=True)) == 499500
            endless = pool.map(abs, itertools.count(), buffersize=2)
            assert list(itertools.islice(endless, 5)) == [0, 1, 2, 3, 4]
            endless.close()

            error = pool.submit(refuse, 7).exception()
            assert type(error) is Odd and "raise Odd(x)" in str(error.__cause__)
            assert type(pool.submit(sys.exit).exception()) is SystemExit
            assert "pickle" in str(pool.submit(id, threading.Lock()).exception())
            assert "pickle" in str(pool.submit(threading.Lock).exception())
            results = pool.map(int, ["1", "x"])
            assert next(results) == 1 and type(raised(next, results)) is ValueError
            pool.submit(say).result()
            print("after")

            assert type(raised(next, pool.map(until, ["late"], timeout=0.01))) is TimeoutError
            Path("late").touch()
            results = pool.map(lambda name: until(name) or name, ["open", "."], unordered=True)
            assert next(results) == "."
            Path("open").touch()
            assert next(results) == "open"
        assert pool.num_workers == 0
        assert type(raised(pool.submit, int)) is type(raised(pool.bootup)) is RuntimeError
    """
    done = python(write(prelude, script))
    assert (done.stdout, done.stderr) == ("to stdout\nafter\n", "to stderr\n")


def test_options_and_lasting_globals(prelude):
    Path("there").mkdir()
    Path("there/extra.py").write_text("word = 'imported'")
    script = """
    seen = [__name__, globals().get("GIVEN"), os.environ.get("WORD"), Path.cwd().name]

    def start(first, second):
        seen.extend([first, second])

    def add_extra():
        import extra
        seen.append(extra.word)

    def look():
        return seen

    if __name__ == "__main__":
        pool = MPIPoolExecutor(
            None, start, [1], initkwargs={"second": 2}, globals=[("GIVEN", 5)], env={"WORD": "w"},
            path=[os.path.abspath("there")], wdir="there", local_cpus=1, backoff=0.1,
        )
        pool.submit(add_extra).result()
        # The work finishes although the script does not wait for it.
        pool.submit(look).add_done_callback(lambda future: print(*future.result()))
        print(pool.num_workers, file=sys.stderr)
    """
    done = python(write(prelude, script))
    assert (done.stdout, done.stderr) == ("__worker__ 5 w there 1 2 imported\n", "1\n")


def test_draws_differ_and_the_workers_stay_in_their_directory(prelude):
    script = """
        from random import random

        if __name__ == "__main__":
            os.mkdir("work")
            for main in True, False:
                with MPIPoolExecutor(2, main=main, wdir="work") as pool:
                    draws = [pool.submit(random).result() for _ in range(4)]
                    draws += [pool.submit(lambda: random()).result() for _ in range(4)]
                    assert len(set(draws)) == 8, draws
                    places = {pool.submit(os.getcwd).result() for _ in range(6)}
                    assert places == {os.path.abspath("work")}
    """
    python(write(prelude, script))


def test_cancel(prelude):
    script = """
    if __name__ == "__main__":
        pool = MPIPoolExecutor(1)
        running, *waiting = [pool.submit(hold, str(n)) for n in range(300)]
        until("0")
        assert not running.cancel()
        assert waiting[0].cancel() and waiting[-1].cancel()
        pool.shutdown(wait=False, cancel_futures=True)
        assert not wait(waiting).not_done and all(future.cancelled() for future in waiting)
        Path("open").touch()
        assert running.result() == "0" and not list(Path().glob("[1-9]*"))
    """
    python(write(prelude, script))


def test_a_worker_that_cannot_start_breaks_the_pool(prelude):
    script = """
    if __name__ == "__main__":
        with MPIPoolExecutor(2, int, ["x"]) as pool:
            error = pool.submit(abs, 1).exception()
            assert isinstance(error, BrokenExecutor) and type(error.__cause__) is ValueError
            assert isinstance(raised(pool.submit, int), BrokenExecutor)
    """
    python(write(prelude, script))
    done = python(write(prelude, "MPIPoolExecutor(1).submit(int).result()"), code=1)
    assert 'under `if __name__ == "__main__":`' in done.stderr.splitlines()[-1]


def test_a_crash(prelude):
    script = """
    if __name__ == "__main__":
        with MPIPoolExecutor(2) as pool:
            error = pool.submit(os._exit, 7).exception()
            print(type(error).__name__, "code 7" in str(error), bool(raised(pool.bootup)))
    """
    expected = "BrokenExecutor True True\n" if "get_comm" in prelude else "TaskError True False\n"
    assert python(write(prelude, script)).stdout == expected


def test_ctrl_c_ends_the_calls(prelude, tmp_path):
    script = """
    if __name__ == "__main__":
        with MPIPoolExecutor(1) as pool:
            futures = [pool.submit(hold, name) for name in ("first", "second")]
    """
    command = [sys.executable, write(prelude, script)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(Path("first").exists)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].endswith("\nKeyboardInterrupt\n")
    wait_until(lambda: not processes_with(str(tmp_path)))
    assert not Path("second").exists()


def test_canceling_everything_does_not_wait_for_workers(prelude, cluster):
    cluster("up", "--local-workers", 0)
    script = """
    if __name__ == "__main__":
        for size in (2, None):
            pool = MPIPoolExecutor(size, dir=sys.argv[1])
            future = pool.submit(int)
            pool.shutdown(cancel_futures=True)
            assert future.cancelled()
    """
    python(write(prelude, script), cluster.dir)


def test_workers_come_from_the_blocks_of_a_site(prelude):
    Path("site.yaml").write_text("pools: {here: {provider: local, cpus: 3, max_blocks: 1}}")
    script = """
    def meet(name, names):
        Path(name).touch()
        until(*names)
        return os.getpid()

    if __name__ == "__main__":
        with MPIPoolExecutor(site="site.yaml") as pool:
            list(pool.map(abs, range(200)))  # after short calls, tasks are sent ahead
            names = [str(n) for n in range(pool.num_workers)]
            print(len(set(pool.map(meet, names, itertools.repeat(names)))))
    """
    assert python(write(prelude, script)).stdout == "3\n"


def test_the_door_for_ranks_admits_only_its_key_and_waits_for_no_silent_caller(monkeypatch):
    monkeypatch.setattr(_connection, "_SPARE_HANDSHAKES", 2)
    listener = _connection.Listener(hosts=[], key=new_key(), ranks=1)
    contact, admitted = listener.contact, []

    def answer(dialing):
        while not (dialing.done() and (dialing.exception() or admitted)):
            select.select([listener], [], [], 0.01)
            admitted.extend(listener.accept_ready())
        return dialing

    with contextlib.closing(
        listener
    ), ThreadPoolExecutor() as callers, contextlib.ExitStack() as stack:
        for _ in range(12):
            stack.enter_context(socket.create_connection(("127.0.0.1", contact.local_port)))
        stranger = answer(callers.submit(_connection.dial, contact._replace(key=new_key())))
        assert "cannot reach the script" in str(stranger.exception())

        keyless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        keyless.check_hostname, keyless.verify_mode = False, ssl.CERT_NONE
        plain = stack.enter_context(socket.create_connection(("127.0.0.1", contact.local_port)))
        refused = answer(
            callers.submit(lambda: stack.enter_context(keyless.wrap_socket(plain)).recv(1)[0])
        )
        assert refused.exception() and not admitted

        theirs = answer(callers.submit(_connection.dial, contact)).result()
        with contextlib.closing(admitted.pop()) as ours, contextlib.closing(theirs):
            callers.submit(ours.send, (b"call", bytes(1 << 20)))
            assert theirs.receive() == (b"call", bytes(1 << 20))


def test_a_local_pool_listens_only_on_loopback():
    script = """
    from sortie.mpi4py import _connection

    class Listener(_connection.Listener):
        def __init__(self, *args):
            super().__init__(*args)
            print(*(listener.getsockname()[0] for listener in self._sockets))

    if __name__ == "__main__":
        _connection.Listener = Listener
        MPIPoolExecutor(1, ranks=True).bootup()
    """
    assert python(write(PRELUDE, script)).stdout == "127.0.0.1\n"


def test_the_kind_of_worker_and_their_number_on_a_small_cluster(cluster):
    cluster("up", "--local-cpus", 2)
    script = """
    try:
        from sortie.mpi4py import MPIPoolExecutor
    except ImportError:
        from mpi4py.futures import MPIPoolExecutor

    def rank():
        return os.environ.get("SORTIE_RANKS")

    if __name__ == "__main__":
        with MPIPoolExecutor(16, dir=sys.argv[1]) as pool:
            print(pool.num_workers, pool.submit(rank).result())
        with MPIPoolExecutor(2, dir=sys.argv[1], ranks=True) as pool:
            print(pool.num_workers, pool.submit(rank).result())
    """
    assert python(write(PRELUDE, script), cluster.dir).stdout == "2 None\n2 2\n"


def test_workers_that_are_told_not_to_be_ranks_each_have_their_own_mpi():
    script = """
    from sortie.mpi4py import get_comm_workers

    def size():
        from mpi4py import MPI
        return MPI.COMM_WORLD.size

    if __name__ == "__main__":
        with MPIPoolExecutor(2, ranks=False) as pool:
            assert pool.submit(size).result() == 1
            assert "ranks=False" in str(pool.submit(get_comm_workers).exception())
    """
    assert python(write(PRELUDE, script)).stderr == ""


def test_bootup_and_num_workers_say_why_there_are_no_workers():
    with MPIPoolExecutor(4, ranks=True, main=False, local_cpus=2) as pool:
        with pytest.raises(BrokenExecutor, match="4 ranks"):
            pool.bootup()
        with pytest.raises(BrokenExecutor, match="4 ranks"):
            range(pool.num_workers)


def test_nodes_need_sortie_but_not_the_script(tmp_path):
    venv.create("bare")
    script = """
    def double(n):
        return 2 * n

    if __name__ == "__main__":
        pool = MPIPoolExecutor(1)
        others = [MPIPoolExecutor(1, python_exe="bare/bin/python", ranks=r) for r in (False, True)]
        os.remove(__file__)
        assert pool.submit(double, 2).result() == 4
        sys.path.remove(os.environ.pop("PYTHONPATH"))
        for other in others:
            print(raised(other.bootup))
    """
    plain, ranks = python(write(PRELUDE, script)).stdout.splitlines()
    for message in plain, ranks:
        assert "needs sortie on the nodes" in message and "python=" in message
        assert f"{tmp_path}/bare/bin/python" in message


def test_an_argument_that_calls_share_is_sent_once():
    script = """
    import numpy
    from sortie._client.job.connection import Connection

    def change(n, array, table, again):
        array[0] += n
        return int(array[0]), len(table), array is again

    if __name__ == "__main__":
        sent, send = [], Connection.send_part
        Connection.send_part = lambda *a, **k: sent.extend(map(len, a[2])) or send(*a, **k)
        array, table = numpy.zeros(250_000), {str(n): n for n in range(100_000)}
        with MPIPoolExecutor(2) as pool:
            results = pool.starmap(change, [(n, array, table, array) for n in range(6)])
            array[0] = 10
            assert list(results) == [(n, 100_000, True) for n in range(6)]
            assert 3e6 < sum(sent) < 4e6, sent
            assert pool.submit(change, 1, array, (), None).result() == (11, 0, False)
    """
    python(write(PRELUDE, script))


def test_a_cancel_that_the_server_takes_late_does_not_start_ranks(cluster, monkeypatch):
    def tasks():
        return sum(cluster.json("status", 1)["counts"].values())

    monkeypatch.setattr(job, "_CANCEL_SECONDS", 0.05)
    cluster("up", "--local-workers", 0)
    with MPIPoolExecutor(1, dir=cluster.dir, main=False, ranks=False) as pool:
        future = pool.submit(int)
        wait_until(lambda: tasks() == 2)  # one only starts a worker
        cluster.kill_server()
        assert not future.cancel()
        cluster("up")
        wait_until(future.cancelled)
        pool.shutdown(cancel_futures=True)
    assert tasks() == 2


def test_a_module_and_a_program_with_no_file():
    Path("package").mkdir()
    Path("package/base.py").write_text("NUMBER = 4")
    program = textwrap.dedent("""
    def twice():
        return 2 * NUMBER

    if __name__ == "__main__":
        with MPIPoolExecutor(1) as pool:
            print(pool.submit(twice).result())
    """)
    Path("package/__main__.py").write_text(PRELUDE + "from .base import NUMBER" + program)
    assert python("-m", "package").stdout == "8\n"
    assert python("-c", PRELUDE + "NUMBER = 5" + program).stdout == "10\n"


def test_bad_arguments(monkeypatch):
    with pytest.raises(ValueError, match="max_workers must be greater than 0"):
        MPIPoolExecutor(0)
    with pytest.raises(TypeError, match="initializer"):
        MPIPoolExecutor(initializer=1)
    with pytest.raises(TypeError, match="no argument 'sight'"):
        MPIPoolExecutor(2, sight="delta.yaml")
    with pytest.raises(TypeError, match="ranks must be True or False"):
        MPIPoolExecutor(ranks=4)
    with pytest.warns(UserWarning, match="python_args"):
        pool = MPIPoolExecutor(python_args=["-O"], mpi_info={}, use_pkl5=True)
    for keywords in ({"chunksize": 0}, {"buffersize": 0}, {"buffersize": 1, "unordered": True}):
        with pytest.raises(ValueError, match="size must be"):
            pool.map(abs, [1], **keywords)
    with pytest.raises(RuntimeError, match="not accessible"):
        get_comm_workers()
    monkeypatch.setenv("MPI4PY_FUTURES_MAX_WORKERS", "many")
    with pytest.raises(ValueError, match="MPI4PY_FUTURES_MAX_WORKERS"):
        MPIPoolExecutor()


MEETING = """
calls = 0

def count(_):
    global calls
    calls += 1

def size():
    {inside}
    return get_comm_workers().size

def meet(_):
    {inside}
    workers = get_comm_workers()
    return workers.rank, workers.allreduce(calls)

if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        list(pool.map(count, range(20)))
        print(pool.submit(size).result(), *sorted(pool.map(meet, range(pool.num_workers))))
"""


AT_THE_TOP = "from mpi4py import MPI\nfrom mpi4py.futures import get_comm_workers"


@pytest.mark.parametrize(
    ("mpi", "top", "inside"),
    [
        ("mpich", AT_THE_TOP, ""),
        ("openmpi", AT_THE_TOP, ""),
        ("mpich", "", "from mpi4py.futures import get_comm_workers"),
    ],
    ids=["mpich", "openmpi", "imported in the call"],
)
def test_the_communicator_holds_the_workers_that_ran_earlier_calls(monkeypatch, mpi, top, inside):
    monkeypatch.setenv("MPI4PY_LIBMPI", LIBRARIES[mpi])
    monkeypatch.setenv("MPI4PY_FUTURES_MAX_WORKERS", "3")
    # The way to start a script that spawns, which users will keep.
    launcher = "mpiexec.openmpi --allow-run-as-root -n 1" if mpi == "openmpi" else ""
    done = python(write(PRELUDE, top, MEETING.format(inside=inside)), launcher=launcher)
    assert (done.stdout, done.stderr) == ("3 (0, 20) (1, 20) (2, 20)\n", "")


def test_a_pool_moves_to_ranks_when_a_library_asks_unannounced():
    Path("library.py").write_text("from mpi4py import MPI\nsize = MPI.COMM_WORLD.size")
    script = """
    def work(n):
        if n == 5:
            import library
            return library.size
        with open("ran", "a") as file:
            print(n, file=file)
        return n

    if __name__ == "__main__":
        with MPIPoolExecutor(2) as pool:
            print(sum(pool.map(work, range(600))))
    """
    done = python(write(PRELUDE, script))
    assert done.stdout == f"{sum(range(600)) - 5 + 2}\n"
    assert done.stderr.count("a call asked for MPI") == 1
    assert sorted(map(int, lines(Path("ran")))) == [n for n in range(600) if n != 5]


def test_a_missing_mpi_fails_only_the_call_that_asks(monkeypatch):
    monkeypatch.setenv("MPI4PY_LIBMPI", "libnone.so")
    script = """
    from sortie.mpi4py import get_comm_workers

    if __name__ == "__main__":
        with MPIPoolExecutor(2) as pool:
            assert "libnone.so" in str(pool.submit(get_comm_workers).exception())
            assert list(pool.map(abs, [-1, -2])) == [1, 2]
    """
    python(write(PRELUDE, script))


def test_the_other_names_of_mpi4py_futures():
    script = """
    from sortie.mpi4py import MPICommExecutor, collect, compose, get_comm_workers

    def size():
        return get_comm_workers().size

    if __name__ == "__main__":
        with MPIPoolExecutor(2) as pool:
            print(compose(collect([pool.submit(size), pool.submit(abs, -5)]), sum).result())
        with MPICommExecutor() as pool:
            print(pool.submit(size).result())
    """
    assert python(write(PRELUDE, script)).stdout == "7\n1\n"


def test_example():
    done = python(ROOT / "examples" / "mpi4py_pool.py", "--workers", "2")
    assert done.stdout == "9592 primes among 100000 numbers\npi is 3.14159265, from 2 workers\n"
