"""What a call raises reaches the script as it was raised."""

import json
import subprocess
import sys
import traceback
import warnings

import numpy as np
from pools import run


class Diverged(ArithmeticError):
    def __init__(self, step, residual):
        super().__init__(step, residual)
        self.step, self.residual = step, residual

    def __str__(self):
        return f"step {self.step}: {self.residual}"


class Unstable(Diverged):
    pass


def described(pool, function, *args):
    error = pool.submit(function, *args).exception()
    return type(error).__name__, error.args


def diverge():
    error = Unstable(3, 1e9)
    error.state = np.arange(2)
    raise error


def case_the_scripts_exception(pool):
    try:
        pool.submit(diverge).result()
    except Diverged as error:
        return type(error) is Unstable, str(error), error.state.tolist()


def case_the_traceback_names_the_line(pool):
    error = pool.submit(diverge).exception()
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    return "in diverge" in text, "raise error" in text, "any_errors.py" in text


def chained():
    try:
        {}["pressure"]
    except KeyError as error:
        raise ValueError("bad input") from error


def case_the_first_cause_is_shown(pool):
    error = pool.submit(chained).exception()
    return error.args, "KeyError: 'pressure'" in str(error.__cause__)


def case_missing_file(pool):
    error = pool.submit(open, "absent.dat").exception()
    return type(error).__name__, error.errno, error.filename


def case_failed_command(pool):
    error = pool.submit(subprocess.check_output, "echo no; exit 3", shell=True).exception()
    return type(error).__name__, error.returncode, error.output


def case_errors_of_libraries(pool):
    return described(pool, np.linalg.inv, np.zeros((2, 2))), described(pool, json.loads, "{")


def case_exit(pool):
    return described(pool, sys.exit, 2), pool.submit(abs, -1).result()


def interrupt():
    raise KeyboardInterrupt("by the call")


def case_keyboard_interrupt(pool):
    return described(pool, interrupt)


def case_stop_iteration(pool):
    return described(pool, next, iter(()))


def check(x):
    assert x > 0, "x must be positive"


def case_assertion(pool):
    return described(pool, check, -1)


def misspelt():
    return temprature  # noqa: F821


def case_undefined_name(pool):
    return described(pool, misspelt)


def case_wrong_arguments(pool):
    return described(pool, check, 1, 2)


def endless():
    return endless()


def case_endless_recursion(pool):
    return described(pool, endless)[0]


def returned():
    return Diverged(1, 2.0)


def case_exception_as_a_result(pool):
    return pool.submit(returned).result()


def call_warning_caught_in_the_call():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        np.log(np.zeros(1))
    return [(each.category.__name__, each.filename == __file__, each.lineno) for each in caught]


run(globals())
