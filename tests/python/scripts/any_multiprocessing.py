"""Calls start pools of their own, and use the proxies of a manager."""

import asyncio
import concurrent.futures
import dataclasses
import functools
import multiprocessing
import multiprocessing.managers

from pools import Pool, run

SCALE = 10


@dataclasses.dataclass
class Cell:
    size: int

    def grown(self, by):
        return Cell(self.size + by)


class Counter:
    def __init__(self):
        self.total = 0

    def add(self, n):
        self.total += n
        return self.total


class Laboratory(multiprocessing.managers.BaseManager):
    pass


class Failed(Exception):
    pass


Laboratory.register("Counter", Counter)
MANAGER = multiprocessing.get_context("fork").Manager()
RESULTS = MANAGER.dict()


def forking():
    return multiprocessing.get_context("fork")


def inner_pool():
    return concurrent.futures.ProcessPoolExecutor(2, forking())


def scaled(x, offset=0):
    return x * SCALE + offset


def fail(_):
    raise Failed("inside")


def set_scale(scale):
    global SCALE
    SCALE = scale


def nested(function, items):
    with inner_pool() as pool:
        return list(pool.map(function, items))


def call_inner_executor():
    return nested(scaled, range(3)), nested(functools.partial(scaled, offset=1), range(3))


def call_inner_executor_with_a_class():
    return nested(Cell(1).grown, range(2)), nested(Cell, range(2))


def case_inner_executor_given_an_argument(pool):
    return pool.submit(nested, scaled, [4]).result()


def call_exception_from_an_inner_executor():
    try:
        nested(fail, [1])
    except Failed as error:
        return error


def call_inner_process():
    here, there = multiprocessing.Pipe()
    process = forking().Process(target=lambda: there.send(scaled(2)))
    process.start()
    process.join()
    return process.exitcode == 0 and here.recv()


def call_inner_pool_with_an_initializer():
    with forking().Pool(2, set_scale, [100]) as pool:
        return pool.starmap(scaled, [(1, 2), (3, 4)]), SCALE


def call_inner_threads():
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return list(pool.map(scaled, range(3)))


async def measure(x):
    return scaled(x)


def call_inner_event_loop():
    return asyncio.run(measure(2))


def case_run_in_executor(pool):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(pool, scaled, 3)

    return asyncio.run(main())


def publish(n):
    RESULTS[n] = n * n


def case_proxy_as_a_global(pool):
    list(pool.map(publish, range(3)))
    return RESULTS.copy()


def report(n, items, queue, lock, total):
    with lock:
        total.value += n
    items.append(n)
    queue.put(n)


def case_proxies_as_arguments(_):
    items, queue, total = MANAGER.list(), MANAGER.Queue(), MANAGER.Value("i", 0)
    work = functools.partial(report, items=items, queue=queue, lock=MANAGER.Lock(), total=total)
    with Pool(2) as pool:
        list(pool.map(work, range(5)))
    return sorted(items), queue.qsize(), total.value


def finish(event, namespace):
    namespace.cell = Cell(5)
    event.set()


def case_the_scripts_class_through_a_proxy(pool):
    event, namespace = MANAGER.Event(), MANAGER.Namespace()
    pool.submit(finish, event, namespace).result()
    return event.is_set(), namespace.cell


def keep(queue):
    global PROGRESS
    PROGRESS = queue


def progress(n):
    PROGRESS.put(n)


def case_proxy_among_initargs(_):
    queue = MANAGER.Queue()
    with Pool(initializer=keep, initargs=[queue]) as pool:
        pool.submit(progress, 1).result()
    return queue.get_nowait()


def add_to(counter):
    return counter.add(2)


def case_the_scripts_own_manager(pool):
    with Laboratory(ctx=forking()) as laboratory:
        counter = laboratory.Counter()
        return list(pool.map(add_to, [counter] * 3)), counter.add(0)


with MANAGER:
    run(globals())
