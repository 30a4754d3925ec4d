"""matplotlib, h5py, mpmath, SymPy and loguru."""

import io
import sys

import h5py
import matplotlib
import matplotlib.pyplot as plt
import mpmath
import numpy as np
import sympy
from loguru import logger
from matplotlib import colormaps, rcParams
from matplotlib.colors import ListedColormap
from mpmath import mp, mpf
from pools import run

matplotlib.use("svg")
plt.style.use("ggplot")
plt.rcParams["figure.figsize"] = 2, 1
plt.rc("lines", linewidth=7)
colormaps.register(ListedColormap(["red", "blue"], name="lab"))
mp.dps = 40
logger.remove()
logger.add(sys.stderr, level="WARNING")
logger.level("RESULT", no=35)
logger.configure(extra={"study": "ice"})

with h5py.File("data.h5", "w") as file:
    file["run/energy"] = np.arange(6.0)
    file["run"].attrs["steps"] = 6
FILE = h5py.File("data.h5", "r")
ENERGY = FILE["run/energy"]
THIRD = mpf(1) / 3
SAMPLE_LOG = logger.bind(sample=4)
x = sympy.Symbol("x", positive=True)
WAVE = sympy.Function("wave")
derivative = sympy.lambdify(x, sympy.diff(sympy.sin(x) * x), "numpy")


def call_backend():
    return matplotlib.get_backend()


def call_style_and_rc():
    figure, axes = plt.subplots()
    (line,) = axes.plot([0, 1])
    plt.close(figure)
    return figure.get_size_inches().tolist(), line.get_linewidth(), axes.get_facecolor()


def call_rc_params_by_name():
    rcParams["font.size"] = 5
    return plt.rcParams["font.size"], rcParams is matplotlib.rcParams


def call_registered_colormap():
    return plt.get_cmap("lab").N


def call_size_of_a_saved_picture():
    picture = io.BytesIO()
    plt.plot([0, 1])
    plt.savefig(picture, format="png")
    plt.close()
    picture.seek(0)
    return plt.imread(picture).shape


def draw():
    figure = matplotlib.figure.Figure()
    figure.subplots().set_title("spectrum")
    return figure


def case_figure_as_a_result(pool):
    return pool.submit(draw).result().axes[0].get_title()


def call_hdf5_file_opened_at_the_top():
    return FILE["run/energy"][:2].tolist(), int(FILE["run"].attrs["steps"]), FILE.mode


def energy(index):
    return float(ENERGY[index])


def case_hdf5_dataset_opened_at_the_top(pool):
    return list(pool.map(energy, range(3)))


def call_hdf5_file_opened_in_the_call():
    with h5py.File("data.h5", "r") as file:
        return float(file["run/energy"][-1])


def call_precision_through_the_module():
    return str(mpmath.sqrt(2))


def call_precision_by_name():
    return mp.dps, str(+mp.pi), str(THIRD * 2)


def zeta(s):
    return mpmath.zeta(s)


def case_precise_results(pool):
    return [str(value) for value in pool.map(zeta, [3, 5])]


def call_precision_set_in_the_call():
    mp.dps = 25
    return str(mpmath.exp(1))


def call_lambdified_function():
    return float(derivative(1.0))


def differentiate(expression):
    return sympy.diff(expression, x)


def case_expressions(pool):
    return list(pool.map(differentiate, [sympy.sqrt(x**4), WAVE(x) ** 2]))


def logged(log, level):
    lines = []
    sink = logger.add(lines.append, format="{level}|{extra}|{message}")
    log.log(level, "done")
    logger.remove(sink)
    return [str(line) for line in lines]


def call_loguru_level_and_extra():
    return logged(logger, "RESULT")


def call_bound_logger():
    return logged(SAMPLE_LOG, "INFO")


@logger.catch(default="caught")
def risky(n):
    return 1 / n


def case_function_that_loguru_wraps(pool):
    return list(pool.map(risky, [1, 0]))


run(globals())
