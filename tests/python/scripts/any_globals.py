"""On one worker, all the script's functions share one set of globals."""

import argparse
import collections
import contextvars
import functools
import itertools
import os
import pickle
import queue
import random
import re
import struct
import sys
import threading
import types
import weakref

import numpy as np
from pools import Pool, each, run

COUNT = 0
CACHE = {}
MODEL = None
TALLY = collections.defaultdict(lambda: 0)
IDS = itertools.count()
RNG = np.random.default_rng(1)
DICE = random.Random(1)
BUFFER = np.zeros(100_000)
SETTINGS = {"rate": 1}
ALIAS = SETTINGS
NESTED = {"settings": SETTINGS}
GRID = np.zeros((2, 3))
ROW = GRID[0]
LOG = []
append = LOG.append
NOTHING = object()
ALPHA, BETA, GAMMA = 2, 3, 5
LOCK = threading.Lock()
REENTRANT = threading.RLock()
READY = threading.Event()
READY.set()
CONDITION = threading.Condition()
SLOTS = threading.Semaphore(2)
INBOX = queue.Queue()
LOCAL = threading.local()
LOCAL.name = "main"
STAGE = contextvars.ContextVar("stage", default="none")
STAGE.set("production")
RECORD = struct.Struct("<hd")
NUMBER = re.compile(r"\d+")
FORMULA = compile("x * x + 1", "<formula>", "eval")
FROZEN = types.MappingProxyType({"c": 3e8})
LIVE = weakref.WeakValueDictionary()
ARGS = argparse.ArgumentParser().parse_args([], argparse.Namespace(size=3))
with open("input.txt", "w") as output:
    output.write("first\nsecond\n")
TABLE = open("input.txt")  # noqa: SIM115


def increment():
    global COUNT
    COUNT += 1
    return COUNT


def count():
    return COUNT


def case_counter(pool):
    return each(pool, increment, count, increment, increment, count), COUNT


def add(n):
    global COUNT
    COUNT += n
    return COUNT


def case_counter_across_maps(pool):
    return list(pool.map(add, [1, 2])), list(pool.map(add, [3, 4])), each(pool, count)


def store():
    CACHE["mesh"] = 64
    TALLY["stores"] += 1


def fetch():
    return CACHE.get("mesh"), dict(TALLY)


def case_cache(pool):
    return each(pool, fetch, store, fetch, store, fetch), CACHE


def load():
    global MODEL, BORN_ON_THE_WORKER
    MODEL = BORN_ON_THE_WORKER = "loaded"


def predict():
    return MODEL, BORN_ON_THE_WORKER


def case_loaded_by_one_call_for_another(pool):
    return each(pool, load, predict)


def draw():
    return RNG.random(), DICE.random()


def draw_again():
    return RNG.random(), DICE.random()


def case_generators_go_on(pool):
    return each(pool, draw, draw_again, draw)


def next_id():
    return next(IDS)


def case_itertools_count(pool):
    return each(pool, next_id, next_id)


def fill():
    BUFFER[:] += 1


def total():
    return float(BUFFER.sum())


def case_large_work_array(pool):
    return each(pool, total, fill, total, fill, total)


def set_rate():
    SETTINGS["rate"] = 9


def rate_by_alias():
    return ALIAS["rate"]


def rate_by_nesting():
    return NESTED["settings"]["rate"]


def case_aliases(pool):
    return each(pool, rate_by_alias, set_rate, rate_by_alias)


def case_aliases_see_what_the_initializer_did(_):
    with Pool(initializer=set_rate) as pool:
        return each(pool, rate_by_alias, rate_by_nesting)


def call_view_of_an_array():
    ROW[:] = 7
    return GRID.tolist()


def call_method_of_a_global():
    append("entry")
    return LOG


def is_nothing(value=NOTHING):
    return value is NOTHING


def call_sentinel():
    return is_nothing(), is_nothing(NOTHING), is_nothing(None)


def remember_nothing():
    CACHE["slot"] = NOTHING


def recall_nothing():
    return CACHE["slot"] is NOTHING


def case_sentinel_between_calls(pool):
    return each(pool, remember_nothing, recall_nothing)


def seen(items=[]):  # noqa: B006
    items.append(None)
    seen.calls += 1
    return len(items), seen.calls


seen.calls = 0


def seen_indirectly():
    return seen()


def case_state_in_a_default_and_on_a_function(pool):
    return each(pool, seen, seen_indirectly, seen)


@functools.lru_cache(maxsize=None)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def cached():
    return fibonacci.cache_info().currsize


def case_lru_cache(pool):
    return pool.submit(fibonacci, 30).result(), each(pool, cached)


def method_a(x):
    return x + 1


def call_globals_by_name():
    return [globals()[name] for name in ("ALPHA", "BETA")], globals()["method_" + "a"](1)


def call_eval():
    return eval("GAMMA * np.pi")


def call_compiled_formula():
    return eval(FORMULA, {"x": 3})


def call_getattr_on_the_main_module():
    return getattr(sys.modules[__name__], "method_" + "a")(2)


def call_import_from_the_main_module():
    from __main__ import BETA

    return BETA


def call_name_and_file():
    return __name__, os.path.basename(__file__), __doc__


def call_pickle_of_the_scripts_function():
    return pickle.loads(pickle.dumps(method_a)) is method_a


def call_locks():
    with LOCK, REENTRANT, REENTRANT:
        return LOCK.locked()


def call_event_condition_and_semaphore():
    with CONDITION, SLOTS:
        return READY.is_set(), SLOTS.acquire(False), SLOTS.acquire(False)


def call_queue_of_threads():
    thread = threading.Thread(target=INBOX.put, args=["hello"])
    thread.start()
    thread.join()
    return INBOX.get_nowait()


def call_thread_local():
    LOCAL.scratch = [1]
    return LOCAL.scratch, LOCAL.name


def call_context_variable():
    return STAGE.get()


def call_struct():
    return RECORD.unpack(RECORD.pack(1, 2.5))


def call_pattern_proxy_and_arguments():
    return NUMBER.findall("H2O2"), FROZEN["c"], ARGS.size


def call_weak_dictionary():
    LIVE["grid"] = GRID
    return list(LIVE)


def call_file_open_for_reading():
    TABLE.seek(0)
    return TABLE.readlines()


def call_name_of_a_closed_file():
    return output.name, output.closed


run(globals())
