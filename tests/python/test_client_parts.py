"""The parts of an executor, each by itself and without a cluster."""

import ast
import concurrent.futures
import functools
import pickle
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

import sortie
from harness import wait_until
from sortie import _node
from sortie._client.calls.arguments import ArgumentPacker
from sortie._client.calls.inputs import reduce_future
from sortie._client.calls.part_store import PartStore
from sortie._client.calls.program import RUNNER_MODULES
from sortie._client.calls.steps import Steps
from sortie._client.future import original_of
from sortie._client.job.intake import Intake
from sortie._client.job.interrupts import InterruptWatch
from sortie._client.job.outbox import Outbox, Step
from sortie._client.options import Options
from sortie._pickle.functions import Functions
from sortie._pickle.source import Source, syntax

MB = 1 << 20


class FakeConnection:
    """Has a real outbox, and records the messages that would go to the bridge."""

    def __init__(self):
        self.sent = []
        self.pending = {}
        self.bridge = self
        self.outbox = Outbox(self, self.pending)

    def send(self, kind, body=(), **fields):
        self.sent.append((kind, fields))

    def drain(self):
        """Does the sending thread's work, and returns the kinds of the messages that it sent."""
        self.sent.clear()
        for _ in range(2):  # an item may queue another
            self.outbox.stop()
            self.outbox.run()
        return [kind for kind, _ in self.sent]


@pytest.fixture
def connection():
    return FakeConnection()


@pytest.fixture
def functions():
    return Functions(functools.partial(reduce_future, None))


def test_tasks_are_numbered_in_order_and_sent_in_one_frame(connection):
    first, second = Step(0), Step(0)
    futures = [sortie.Future() for _ in range(3)]
    futures[2]._inputs = [futures[0]]
    for future, step in zip(futures, [first, first, second]):
        connection.outbox.put((future, step, b"ab"))
    assert connection.drain() == ["step", "step", "tasks"]
    frame = connection.sent[-1][1]
    assert frame == {"runs": [[0, 2], [1, 1]], "sizes": [2, 2, 2], "inputs": {2: [0]}, "parts": {}}
    assert {n: original_of(each) for n, each in connection.pending.items()} == dict(
        enumerate(futures)
    )


def test_the_drop_of_an_input_follows_the_calls_that_take_it(connection):
    step, made = Step(0), sortie.Future()
    connection.outbox.put((made, step, b""))
    for _ in range(2):
        reader = sortie.Future()
        reader._inputs = [made]
        connection.outbox.put((reader, step, b""))
    assert connection.drain() == ["step", "tasks"]
    del made
    assert connection.drain() == ["release"]
    assert connection.sent[0][1] == {"ordinals": [0], "needed_by": [3]}
    assert len(connection.pending) == 3


def test_a_closed_job_lets_the_bridge_go_after_its_last_result(connection):
    intake = Intake(connection)
    intake.submit(sortie.Future(), Step(0), b"")
    intake.close()
    with pytest.raises(RuntimeError, match="after shutdown"):
        intake.submit(sortie.Future(), Step(0), b"")
    assert connection.drain() == ["step", "tasks"]
    connection.pending.clear()
    intake.note_results()
    assert connection.drain() == ["close"]


def test_a_map_goes_on_submitting_after_a_close_but_not_after_a_refusal(connection):
    intake = Intake(connection)
    intake.begin_map()
    intake.close()
    assert connection.drain() == []
    intake.submit(sortie.Future(), Step(0), b"", of_map=True)
    intake.refuse(sortie.ClusterError("the cluster has gone"))
    with pytest.raises(RuntimeError, match="after shutdown"):
        intake.submit(sortie.Future(), Step(0), b"", of_map=True)
    assert connection.drain() == ["step", "tasks"]


def test_a_closed_job_with_a_service_is_sealed_once(connection):
    intake, service = Intake(connection), sortie.Future()
    service._service = True
    intake.submit(service, Step(0), b"")
    intake.close()
    intake.close()
    assert connection.drain() == ["step", "tasks", "seal"]


def test_a_small_function_gets_a_step_on_its_second_use_and_a_large_one_at_once(functions):
    steps, options = Steps(), Options(0, {}, limit=0, ranks=False)
    small = functions.pickled(abs)
    large = functions.pickled(functools.partial(len, bytes(MB)))
    for function in small, large:
        function.set_state(b"state", 1)
    assert steps.find(options, small) is None
    assert steps.find(options, small) is steps.find(options, small) is not None
    assert steps.find(options, large) is not None
    numbered = Options(1, {"stdout": ("{index}.log",)}, limit=0, ranks=False)
    assert steps.find(numbered, large) is None


def test_calls_with_the_same_large_argument_share_its_part(functions, connection):
    sent = []
    connection.send_part = lambda part, pieces, confirm: sent.append(part)
    parts = PartStore(SimpleNamespace(folder="", intake=Intake(connection), connection=connection))
    packer = ArgumentPacker(parts, functions.new_pickler)
    table = {str(n): n for n in range(20_000)}
    futures = [sortie.Future() for _ in range(3)]
    for n, future in enumerate(futures):
        args = [[] for _ in range(n)], table
        packer.pack(future, [], (0, args, {}), args, (), None)
    assert len(sent) == 1
    assert [future._parts.parts for future in futures] == [sent] * 3

    small = sortie.Future()
    data, _ = packer.pack(small, [], (0, (1,), {}), (1,), (), None)
    assert (pickle.loads(data), small._parts) == ((0, (1,), {}), None)


def test_a_function_is_pickled_again_only_after_a_change(functions):
    settings = {"scale": 1}

    def make(offset):
        return lambda x: settings["scale"] * x + offset

    first = functions.pickled(make(0))
    assert functions.pickled(make(0)) is first
    settings["scale"] = 2
    second = functions.pickled(make(0))
    assert second is not first
    assert functions.pickled(make(1)) is not second
    assert functions.pickled(abs) is functions.pickled(abs)


def test_only_an_unfinished_future_of_the_same_job_becomes_an_input():
    job, inputs = object(), []
    own, foreign = sortie.Future(job), concurrent.futures.Future()
    reduce_future(job, own, inputs)
    for future, place in (foreign, inputs), (own, None):
        with pytest.raises(TypeError, match="unfinished future"):
            reduce_future(job, future, place)
    foreign.set_result(7)
    load, args = reduce_future(job, foreign, inputs)
    assert (load(*args), inputs) == (7, [own])


def test_source_spells_out_names_by_its_imports():
    source = Source(b"import numpy as np\nfrom os import path as p")
    texts = ["np.load", "p.join", "open", "make().read"]
    names = [source.full_name(ast.parse(text, mode="eval").body) for text in texts]
    assert names == ["numpy.load", "os.path.join", "open", ".read"]


def test_source_that_was_edited_into_nonsense_says_nothing():
    assert syntax.compiled(b"def (") is None
    assert Source(b"def (").trees == []


def test_every_module_of_the_runner_is_sent_to_the_nodes():
    folder = Path(_node.__file__).parent
    names = (".".join(path.relative_to(folder).parts) for path in folder.rglob("*.py"))
    modules = {name.removesuffix(".py").removesuffix(".__init__") for name in names}
    assert modules == {*RUNNER_MODULES, "__init__", "bootstrap", "apps"}


def test_a_ctrl_c_counts_even_if_the_watch_is_closed_right_after_it():
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # it may have been ignored
    watch = InterruptWatch(lambda: 0)
    signal.signal(signal.SIGINT, earlier)
    stat = Path(f"/proc/{watch._process.pid}/stat")
    wait_until(lambda: "(sh) S" in stat.read_text())
    # The shell may not get to run between the signal and the kill, so it must not handle SIGINT.
    watch._process.send_signal(signal.SIGINT)
    assert watch.close()
