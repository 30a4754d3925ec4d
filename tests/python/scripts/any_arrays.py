"""NumPy's arrays keep their kind, layout and files."""

import ctypes
from multiprocessing import shared_memory

import numpy as np
from pools import each, run

np.arange(6.0).tofile("input.bin")
np.save("table.npy", np.arange(12).reshape(3, 4))
np.savez("bundle.npz", energies=[1.5, 2.5])
SOURCE = np.memmap("input.bin", float, "r")
TARGET = np.memmap("output.bin", float, "w+", shape=4)
SECOND_HALF = TARGET[2:]
TABLE = np.load("table.npy", mmap_mode="r")
BUNDLE = np.load("bundle.npz")
CONSTANTS = np.arange(3.0)
CONSTANTS.flags.writeable = False
COLUMNS = np.asfortranarray(np.ones((300, 200)))
EVERYWHERE = np.broadcast_to(np.arange(3), (4, 3))
LIBM = ctypes.CDLL("libm.so.6")
LIBM.cbrt.argtypes, LIBM.cbrt.restype = [ctypes.c_double], ctypes.c_double


@np.vectorize
def step(x):
    return 1 if x > 0 else 0


step([1])  # it now holds a ufunc


class Quantity(np.ndarray):
    def __array_finalize__(self, source):
        self.unit = getattr(source, "unit", None)


class Pair(ctypes.Structure):
    _fields_ = (("a", ctypes.c_int), ("b", ctypes.c_double))


LENGTHS = np.arange(3.0).view(Quantity)
LENGTHS.unit = "m"


def call_memmap_for_reading():
    return float(SOURCE.sum()), SOURCE.mode, SOURCE.flags.writeable, TABLE[1].tolist()


def write(index):
    TARGET[index] = index + 1
    TARGET.flush()


def case_memmap_for_writing(pool):
    list(pool.map(write, range(2)))
    return np.fromfile("output.bin").tolist()


def write_through_a_slice():
    SECOND_HALF[:] = 9


def case_slice_of_a_memmap(pool):
    each(pool, write_through_a_slice)
    return TARGET[2:].tolist()


def call_npz_file():
    return BUNDLE["energies"].tolist()


def call_layout_of_globals():
    return CONSTANTS.flags.writeable, COLUMNS.flags.f_contiguous, EVERYWHERE.tolist()


def call_vectorized_function():
    return step([-1, 1]).tolist()


def call_subclass_with_an_attribute():
    return LENGTHS.unit, LENGTHS[1:].unit


def call_library_loaded_with_ctypes():
    return LIBM.cbrt(8.0)


def call_ctypes_structure():
    return ctypes.sizeof(Pair), Pair(1, 2.5).b


def layout(array):
    return type(array).__name__, array.dtype.str, array.flags.f_contiguous, array.flags.writeable


def echo(value):
    return value


def case_layout_of_arguments_and_results(pool):
    large = np.ones((400, 300))
    arrays = [large, large.T, large[::2], large.astype("f4"), np.ma.masked_equal(large, 1)]
    return list(pool.map(layout, arrays)), [layout(array) for array in pool.map(echo, arrays)]


def case_kinds_of_element(pool):
    arrays = [
        np.array([(1, 2.5)], dtype=[("n", "i4"), ("x", "f8")]).view(np.recarray),
        np.array(["2020-01-01"], dtype="datetime64[D]"),
        np.array([None, "a", [1]], dtype=object),
        np.ma.masked_less([1, 2], 2),
        np.empty((0, 3)),
        np.float32(1.5),
    ]
    return list(pool.map(echo, arrays))


def draw(seed):
    return np.random.default_rng(seed).random()


def case_spawned_seeds(pool):
    return list(pool.map(draw, np.random.SeedSequence(1).spawn(3)))


def case_ufuncs_and_polynomials(pool):
    return list(pool.map(np.exp, [0, 1])), list(pool.map(np.poly1d([1, 2]), [0, 1]))


def mark(memory):
    memory.buf[0] = 7


def case_shared_memory(pool):
    memory = shared_memory.SharedMemory(create=True, size=8)
    try:
        pool.submit(mark, memory).result()
        return memory.buf[0]
    finally:
        memory.close()
        memory.unlink()


run(globals())
