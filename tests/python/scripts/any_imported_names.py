"""A name imported from a module is that module's own object, and no copy of it."""

import dataclasses
import inspect
import logging
import os
import random
import subprocess
import sys
import warnings
from dataclasses import MISSING
from decimal import getcontext
from logging import root
from os import environ
from random import gauss, seed, shuffle
from random import random as uniform
from sys import modules, path, stderr, stdout
from warnings import filters

import config
import numpy as np
from config import CALLS, UNSET
from numpy import newaxis, pi
from numpy.ma import masked, nomask
from numpy.random import normal, rand
from numpy.random import seed as numpy_seed
from pools import each, run

draw = np.random.rand
DRAWS = {"uniform": random.random, "normal": np.random.normal}
EMPTY = inspect.Parameter.empty


def call_random_seeded_through_its_module():
    random.seed(1)
    return uniform(), gauss(0, 1)


def call_random_seeded_by_name():
    seed(2)
    return random.random()


def call_shuffle():
    random.seed(3)
    items = list(range(8))
    shuffle(items)
    return items


def call_numpy_seeded_through_its_module():
    np.random.seed(4)
    return rand(), normal()


def call_numpy_seeded_by_name():
    numpy_seed(5)
    return np.random.rand()


def call_alias_of_a_method():
    np.random.seed(6)
    return draw()


def call_methods_in_a_table():
    random.seed(7)
    np.random.seed(7)
    return {name: method() for name, method in DRAWS.items()}


def call_method_as_a_default(sample=np.random.rand):
    np.random.seed(8)
    return sample()


def trial(number):
    np.random.seed(number)
    return rand()


def case_a_seed_for_each_item(pool):
    return list(pool.map(trial, [1, 2, 1, 2]))


def unseeded():
    return uniform()


def also_unseeded():
    return uniform(), rand()


def and_unseeded():
    return uniform(), rand()


def case_unseeded_draws_differ(pool):
    first, second = each(pool, also_unseeded, and_unseeded)
    return first[0] != second[0], first[1] != second[1], len(set(each(pool, *[unseeded] * 5)))


def call_streams():
    return stdout is sys.stdout, stderr is sys.stderr, stderr.write("")


def call_stream_as_a_default(log=sys.stderr):
    return log is sys.stderr


def call_environ():
    environ["SAMPLE"] = "quartz"
    return os.getenv("SAMPLE"), subprocess.check_output("echo $SAMPLE", shell=True)


def call_environ_read_by_name():
    os.environ["PHASE"] = "liquid"
    return environ.get("PHASE")


def call_sys_path():
    return path is sys.path


def call_sys_modules():
    return modules is sys.modules


def call_warnings_filters():
    return filters is warnings.filters


def call_root_logger():
    return root is logging.getLogger()


def call_decimal_context():
    getcontext().prec = 5
    return str(getcontext().divide(1, 3))


def call_sentinels_of_the_standard_library():
    return dataclasses.field().default is MISSING, EMPTY is inspect.Parameter.empty


def call_sentinels_of_numpy():
    values = np.ma.array([1, 2], mask=[True, False])
    return values[0] is masked, np.ma.array([1]).mask is nomask, newaxis, pi


def call_sentinel_of_the_users_module():
    return config.lookup(UNSET)


def call_list_of_the_users_module():
    CALLS.append(1)
    return config.CALLS


run(globals())
