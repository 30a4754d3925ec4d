"""Settings made at the top of a script hold in its calls."""

import builtins
import copyreg
import csv
import decimal
import fractions
import gc
import json
import locale
import logging
import math
import os
import socket
import string
import sys
import tempfile
import time
import warnings

import numpy as np
from pools import outcome, run


class Drift(UserWarning):
    pass


def rounded_sqrt(x, sqrt=math.sqrt):
    return round(sqrt(x), 2)


def encode_array(encoder, value):
    return value.tolist()


class Handle:
    def __init__(self, name):
        self.name = name
        self.lines = (letter for letter in name)


np.seterr(divide="raise", invalid="ignore")
np.set_printoptions(precision=2, suppress=True, threshold=5)
decimal.getcontext().prec = 6
decimal.getcontext().rounding = decimal.ROUND_DOWN
decimal.getcontext().traps[decimal.DivisionByZero] = False
warnings.simplefilter("error", Drift)
warnings.filterwarnings("error", message="overflow")
warnings.filterwarnings("ignore", message="harmless")
sys.setrecursionlimit(5000)
sys.argv[1:] = ["--steps", "7"]
np.real_number = float
math.sqrt = rounded_sqrt
json.JSONEncoder.default = encode_array
fractions.Fraction.double = lambda self: 2 * self
string.digits = "01"
builtins.UNIT = "eV"
csv.register_dialect("pipes", delimiter="|")
csv.field_size_limit(1_000_000)
copyreg.pickle(Handle, lambda handle: (Handle, (handle.name,)))
os.mkdir("scratch")
tempfile.tempdir = os.path.abspath("scratch")
os.umask(0o027)
os.environ["TZ"] = "EST5"
time.tzset()
locale.setlocale(locale.LC_NUMERIC, "C.UTF-8")
socket.setdefaulttimeout(42)
gc.disable()
logging.addLevelName(25, "RESULT")
logging.basicConfig(level=logging.INFO, format="%(levelname)s|%(name)s|%(message)s")
logging.getLogger("noisy").setLevel(logging.ERROR)
log = logging.getLogger("study")
log.setLevel(logging.DEBUG)


def call_numpy_raises_on_division():
    return outcome(lambda: np.ones(1) / 0), np.geterr()


def case_numpy_raises_in_a_function_of_its_own(pool):
    return outcome(pool.submit(np.divide, 1.0, 0.0).result)


def call_numpy_print_options():
    return str(np.linspace(0, 1, 7))


def call_decimal_context():
    return decimal.Decimal(2) / 3, decimal.Decimal(1) / 0


def call_the_scripts_warning_is_an_error():
    return outcome(warnings.warn, "energy", Drift)


def call_a_librarys_warning_is_an_error():
    return outcome(np.exp, 1000.0)


def call_an_ignored_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.warn("harmless", stacklevel=1)
        warnings.warn("serious", stacklevel=1)
    return [str(warning.message) for warning in caught]


def depth(n):
    return n and 1 + depth(n - 1)


def call_recursion_limit():
    return depth(3000)


def call_argv():
    return os.path.basename(sys.argv[0]), sys.argv[1:]


def call_attribute_added_to_a_library():
    return np.real_number("1.5")


def call_attribute_replaced_in_a_library():
    return string.digits


def call_patched_function():
    return math.sqrt(2)


def call_patched_method():
    return json.dumps({"x": np.arange(2)})


def call_added_method():
    return fractions.Fraction(1, 3).double()


def call_added_builtin():
    return UNIT  # noqa: F821


def call_csv_dialect():
    return list(csv.reader(["a|b"], "pipes")), csv.field_size_limit()


def renamed(handle):
    return Handle(handle.name.upper())


def case_reducer_registered_with_copyreg(pool):
    return pool.submit(renamed, Handle("run")).result().name


def call_temporary_folder():
    return os.path.basename(tempfile.gettempdir())


def call_umask():
    with open("made", "w") as file:
        return oct(os.fstat(file.fileno()).st_mode)


def call_time_zone():
    return time.localtime(0).tm_hour


def call_locale():
    return locale.setlocale(locale.LC_NUMERIC)


def call_socket_timeout():
    return socket.getdefaulttimeout()


def call_garbage_collector():
    return gc.isenabled()


def call_logging_levels():
    others = logging.getLogger("noisy"), logging.getLogger("other")
    return [logger.getEffectiveLevel() for logger in (log, *others)]


run(globals())
