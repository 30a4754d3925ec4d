"""The RHAPSODY back end, under real sessions."""

import asyncio
import functools
import os
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from rhapsody.api import AITask, ComputeTask, Session
from rhapsody.api.errors import TaskExecutionError

import sortie
from harness import alive, lines, wait_until
from sortie.rhapsody import SortieExecutionBackend

ODD_TEXT = "a b'\" $HOME {index} ${index};"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_session(test):
    """Runs an async test, and gives it a session whose back end has four cores."""

    async def run():
        async with Session(backends=[await SortieExecutionBackend(local_cpus=4)]) as session:
            await test(session)

    def sync():
        asyncio.run(run())

    return sync


async def finish(session, *tasks):
    await session.submit_tasks(list(tasks))
    return await session.wait_tasks(list(tasks), timeout=90)


def call(function, *args, **keys):
    return ComputeTask(function=function, args=args, task_backend_specific_kwargs=keys)


def command(executable, *arguments, **keys):
    return ComputeTask(executable, arguments=list(arguments), task_backend_specific_kwargs=keys)


def sleeper(note):
    return command("sh", "-c", f"echo $$ > {note}; exec sleep 600")


def pid_in(note):
    return int(wait_until(lambda: lines(Path(note)))[0])


@in_session
async def test_functions_and_executables(session):
    async def scale(x, by):
        print("scaling")
        return x * by

    scaled, echoed, piped, plain = await finish(
        session,
        ComputeTask(function=scale, args=(6,), kwargs={"by": 7}),
        command("printf", "%s", ODD_TEXT),
        command("false | true; false; echo", "loud", "|", "tr", "a-z", "A-Z", ">&2", shell=True),
        {"uid": "plain", "function": functools.partial(pow, 2, 5)},
    )
    assert await scaled is scaled
    assert (scaled.state, scaled.return_value, scaled.stdout) == ("DONE", 42, "scaling\n")
    assert (echoed.state, echoed.exit_code, echoed.stdout) == ("DONE", 0, ODD_TEXT)
    assert piped.stderr == "LOUD\n"
    assert (plain["state"], plain["return_value"]) == ("DONE", 32)


@in_session
async def test_each_failure_is_its_own_tasks(session):
    failures = [
        (call(int, "x"), ValueError, "invalid literal"),
        (command("sh", "-c", "echo why >&2; exit 3"), TaskExecutionError, "exit code 3: why"),
        (command("no-such-program"), TaskExecutionError, "exit code 127"),
        (call(os._exit, 5), sortie.TaskError, "5"),
        (call(sys.exit, 2), TaskExecutionError, "SystemExit"),
        (call(next, iter(())), TaskExecutionError, "StopIteration"),
        (call(id, threading.Lock()), TypeError, "pickle"),
        (command("sleep", "600", timeout=0.2), sortie.TaskError, "time"),
        (call(int, process_templates=[(99, {})]), sortie.TaskError, "99"),
        (call(int, process_templates=[(0, {})]), ValueError, "1 or more ranks"),
        (call(int, process_templates=(2, {})), ValueError, "pairs"),
        (call(int, process_template={"cdw": "."}), ValueError, "no key 'cdw'"),
        (call(int, sortie={"gpu": 1}), ValueError, "gpu"),
        (AITask(prompt="hello", model="m"), ValueError, "neither a function nor an executable"),
    ]
    *_, good = await finish(session, *[task for task, _, _ in failures], call(abs, -1))
    for task, kind, words in failures:
        assert task.state == "FAILED"
        with pytest.raises(kind, match=words):
            await task
    assert [task.exit_code for task, _, _ in failures[:4]] == [1, 3, 127, 5]
    assert good.return_value == 1


@in_session
async def test_templates(session):
    def place():
        return os.path.basename(os.getcwd()), os.environ.get("WORD"), os.getpid()

    async def gathered():
        from mpi4py import MPI

        return MPI.COMM_WORLD.gather(place()[:2])

    for name in (ODD_TEXT, "other"):
        Path(name).mkdir()
    odd = {"cwd": ODD_TEXT, "env": {"WORD": ODD_TEXT}}
    groups = [(1, odd), (2, {"cwd": Path("other")})]
    show = "sh", "-c", 'echo "$SORTIE_RANK ${PWD##*/} $WORD"'
    one, another, pooled, alike, mixed, program, programs, older, sized, script = await finish(
        session,
        call(place, process_template=odd),
        call(place, process_template=odd),
        call(place, **odd),
        call(gathered, process_templates=[(2, odd)], process_template={"cwd": "other"}),
        call(gathered, process_templates=groups),
        command(*show, process_template=odd),
        command(*show, process_templates=groups),
        command("printenv", "SORTIE_RANKS", type="mpi", ranks=2),
        call(os.getenv, "SORTIE_CPUS", sortie={"ranks": 1, "cpus_per_rank": 3}),
        call(str, "whole", process_templates=[(2, {})], sortie={"mpi": "script"}),
    )
    there = ODD_TEXT, ODD_TEXT
    assert one.return_value[:2] == pooled.return_value[:2] == there
    assert one.return_value[2] != another.return_value[2]
    assert alike.return_value == [there, there]
    assert mixed.return_value == [there, ("other", None), ("other", None)]
    assert program.stdout == f" {ODD_TEXT} {ODD_TEXT}\n"
    expected = [f"0 {ODD_TEXT} {ODD_TEXT}", "1 other ", "2 other "]
    assert sorted(programs.stdout.splitlines()) == expected
    assert older.stdout == "2\n2\n"
    assert (sized.return_value, script.return_value) == ("3", "whole")


@in_session
async def test_a_policy_says_how_many_cores(session):
    template = {"policy": SimpleNamespace(cpu_affinity=[8, 9], gpu_affinity=[])}
    program, ranks = await finish(
        session,
        command("printenv", "SORTIE_CPUS", process_template=template),
        command("printenv", "SORTIE_CPUS", process_templates=[(2, template)]),
    )
    assert (program.stdout, ranks.stdout) == ("2\n", "2\n2\n")


@in_session
async def test_captured_streams_are_paths(session):
    program, function = await finish(
        session,
        ComputeTask("sh", arguments=["-c", "echo out; echo err >&2; false"], capture_stdio=True),
        ComputeTask(function=print, args=("said",), capture_stdio=True),
    )
    assert program.stdout == str(Path(session.work_dir, session.uid, f"{program.uid}.stdout"))
    assert lines(Path(program.stdout)) + lines(Path(program.stderr)) == ["out", "err"]
    assert lines(Path(function.stdout)) == ["said"]
    with pytest.raises(TaskExecutionError, match=f"its stderr is in .*{program.uid}.stderr"):
        await program


@in_session
async def test_cancel(session):
    backend = session.backends["sortie"]
    running, waiting = sleeper("pid"), command("touch", "ran", sortie={"cpus": 4})
    await session.submit_tasks([running])
    pid = pid_in("pid")
    await session.submit_tasks([waiting])
    with pytest.raises(asyncio.TimeoutError):
        await session.wait_tasks([running], timeout=0.01)
    assert running.state == "RUNNING"

    assert await backend.cancel_task(waiting.uid)
    assert await backend.cancel_task(running.uid)
    assert running.state == (await waiting).state == "CANCELED"
    wait_until(lambda: not alive(pid))
    (done,) = await finish(session, command("true"))
    assert not await backend.cancel_task(done.uid)
    assert done.state == "DONE"
    assert not Path("ran").exists()


def test_life_of_a_back_end_without_a_session():
    async def main():
        backend = await SortieExecutionBackend({"num_nodes": 4}, name="dragon", local_cpus=2)
        assert await backend is backend
        assert (backend.name, await backend.state()) == ("dragon", "INITIALIZED")
        assert set(backend.get_task_states_map().terminal_states) == {"DONE", "FAILED", "CANCELED"}
        seen = []
        backend.register_callback(
            lambda task, state: seen.append((task["uid"], state, threading.current_thread()))
        )
        quick, slow = call(abs, -3), sleeper("pid")
        await backend.submit_tasks([quick])
        backend.wait()
        assert quick.return_value == 3
        await backend.submit_tasks([slow])
        assert await backend.state() == "RUNNING"
        pid = pid_in("pid")
        with pytest.raises(TimeoutError, match="1 of 1 tasks"):
            backend.wait(timeout=0)

        await backend.shutdown()
        await backend.shutdown()
        assert not alive(pid)
        assert await backend.state() == "SHUTDOWN"
        states = [(quick, "RUNNING"), (quick, "DONE"), (slow, "RUNNING"), (slow, "CANCELED")]
        assert seen == [(task.uid, state, threading.main_thread()) for task, state in states]
        with pytest.raises(RuntimeError, match="after shutdown"):
            await backend.submit_tasks([call(int)])

    asyncio.run(main())
