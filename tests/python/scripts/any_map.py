"""Each item of a map gets its own copy of the function's object and of its arguments."""

import concurrent.futures
import functools
import itertools
import operator

import numpy as np
from pools import Pool, outcome, run

MANY = 300  # enough for items to share a task
SCRATCH = np.zeros(2)
HISTORY = []


def push(items, item):
    items.append(item)
    return len(items)


class Accumulator:
    def __init__(self):
        self.total = 0

    def add(self, n):
        self.total += n
        return self.total

    __call__ = add


def case_partial_with_a_list(pool):
    return set(pool.map(functools.partial(push, []), range(MANY)))


def case_partial_with_a_keyword(pool):
    return set(pool.map(functools.partial(push, item=0), [[]] * MANY))


def case_partial_submitted_twice(pool):
    function = functools.partial(push, [])
    return [pool.submit(function, n).result() for n in range(3)]


def case_bound_method(pool):
    return set(pool.map(Accumulator().add, [1] * MANY))


def case_callable_object(pool):
    return set(pool.map(Accumulator(), [1] * MANY))


def case_partial_of_a_bound_method(pool):
    return set(pool.map(functools.partial(Accumulator().add), [1] * MANY))


def case_a_chunk_shares_its_copy(pool):
    return list(pool.map(Accumulator(), [1] * 7, chunksize=3))


def case_repeated_argument(pool):
    return set(pool.map(push, itertools.repeat([]), range(MANY)))


def push_inside(job):
    return push(job["log"], job["n"])


def case_object_shared_within_items(pool):
    log = []
    return set(pool.map(push_inside, [{"log": log, "n": n} for n in range(MANY)])), log


def bump(array):
    array += 1
    return float(array[0])


def case_small_array_changed_in_place(pool):
    return set(pool.map(bump, [np.zeros(3)] * MANY))


def case_large_array_changed_in_place(pool):
    return set(pool.map(bump, [np.zeros(50_000)] * 20))


def sample(generator):
    return generator.random()


def case_one_generator_for_all_items(pool):
    return set(pool.map(sample, [np.random.default_rng(0)] * MANY))


def case_arguments_that_are_one_object(pool):
    small, large = [], np.zeros(50_000)
    return list(pool.map(operator.is_, [small, large, large], [small, large, large.copy()]))


def into_scratch(n):
    SCRATCH[:] = n
    return SCRATCH


def case_result_in_a_reused_buffer(pool):
    return [int(each[0]) for each in pool.map(into_scratch, range(MANY))] == list(range(MANY))


def record(n):
    HISTORY.append(n)
    return HISTORY


def case_result_that_grows(pool):
    return [len(each) for each in pool.map(record, range(MANY))] == list(range(1, MANY + 1))


DEFAULTS = {"converged": False}


def defaults(_):
    return DEFAULTS


def case_results_are_separate_objects(pool):
    results = list(pool.map(defaults, range(MANY)))
    return len(set(map(id, results)))


def case_iterables_of_different_lengths(pool):
    return list(pool.map(pow, itertools.count(), [2, 2, 2])), list(pool.map(abs, []))


def case_functions_of_libraries(pool):
    getters = operator.itemgetter(1), operator.methodcaller("upper"), str.title, "-".join
    return [list(pool.map(getter, ["ab", "cd"])) for getter in getters]


def case_input_is_read_at_once(pool):
    items = [1, 2, 3]
    results = pool.map(abs, items)
    items.clear()
    return list(results)


def case_input_that_raises(pool):
    return outcome(pool.map, abs, (1 / n for n in (1, 0)))


def case_results_before_a_failure(pool):
    results, got = pool.map(operator.truediv, [1] * MANY, range(-200, 100)), []
    return outcome(got.extend, results), len(got)


def case_several_workers(_):
    with Pool(3) as pool:
        futures = {pool.submit(pow, n, 2): n for n in range(20)}
        done = sorted((futures[f], f.result()) for f in concurrent.futures.as_completed(futures))
        results = pool.map(Accumulator(), range(MANY))
    return done, list(results) == list(range(MANY))


run(globals())
