"""Initializers, and what the script changes between making a pool and its first submit."""

import concurrent.futures
import decimal
import functools
import os
import random
import sqlite3
import sys
import threading
from pathlib import Path

import config
import numpy as np
import solver
from pools import Pool, each, run

DATA = None
STATE = {}
LATE = "early"
LOCAL = threading.local()


class Context:
    rank = None


def set_up(data):
    global DATA, CONNECTION
    DATA = data
    CONNECTION = sqlite3.connect(":memory:")
    STATE["starts"] = STATE.get("starts", 0) + 1
    globals()["BY_NAME"] = "set"
    Context.rank = 0
    config.STEPS = 77
    os.environ["WORKER"] = "ready"
    np.seterr(all="raise")
    decimal.getcontext().prec = 3
    random.seed(1)
    np.random.seed(1)


def call_global_from_initargs():
    return DATA.tolist()


def call_connection():
    return CONNECTION.execute("select 1 + 1").fetchone()


def call_it_ran_once():
    return STATE


def call_global_set_by_name():
    return BY_NAME  # noqa: F821


def call_class_attribute():
    return Context.rank


def call_modules_and_environment():
    return solver.describe(), os.environ["WORKER"], np.geterr(), decimal.Decimal(1) / 3


def draw():
    return random.random(), np.random.rand()


def case_seeds(pool):
    return each(pool, draw, draw)


class Task:
    def weight(self, index):
        return int(DATA[index])


def case_method_reads_the_global(pool):
    return list(pool.map(Task().weight, range(3))), DATA


def keep(value):
    global KEPT
    KEPT = value


def kept():
    return KEPT(2)


def case_lambda_among_initargs(_):
    with Pool(initializer=keep, initargs=[lambda x: x + 1]) as pool:
        return each(pool, kept)


def case_partial_as_initializer(_):
    with Pool(2, initializer=functools.partial(keep, float)) as pool:
        return each(pool, kept, kept)


def allocate():
    LOCAL.buffer = [1]


def buffer():
    return LOCAL.buffer


def case_thread_local_set_by_the_initializer(_):
    with Pool(initializer=allocate) as pool:
        return each(pool, buffer)


def case_initializer_that_raises(_):
    with Pool(initializer=int, initargs=["x"]) as pool:
        return isinstance(pool.submit(abs, 1).exception(), concurrent.futures.BrokenExecutor)


def case_environment_changed_before_the_first_submit(_):
    os.environ["REMOVED"] = "yes"
    with Pool() as pool:
        os.environ["ADDED"] = "yes"
        del os.environ["REMOVED"]
        return list(pool.map(os.getenv, ["ADDED", "REMOVED"]))


def late():
    return LATE, config.METHOD


def case_settings_changed_before_the_first_submit(_):
    global LATE
    with Pool() as pool:
        LATE = config.METHOD = "late"
        return each(pool, late)


def viscosity():
    import water

    return water.VISCOSITY


def case_path_changed_before_the_first_submit(_):
    with Pool() as pool:
        Path("fluids").mkdir()
        Path("fluids/water.py").write_text("VISCOSITY = 0.89")
        sys.path.append(os.path.abspath("fluids"))
        return each(pool, viscosity)


def where():
    return Path.cwd().name == "results"


def case_directory_changed_before_the_first_submit(_):
    with Pool() as pool:
        os.mkdir("results")
        os.chdir("results")
        return each(pool, where)


def wander():
    os.environ["VISITED"] = "inner"


def whereabouts():
    return os.getenv("VISITED")


def case_a_calls_environment_lasts(_):
    with Pool() as pool:
        return each(pool, wander, whereabouts)


run(globals(), initializer=set_up, initargs=[np.arange(3)])
