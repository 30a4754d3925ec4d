"""Gives a script its pool, and prints one line for each of its cases.

To run one by hand, in an empty directory:

    TESTS_POOL=fork|sortie OMP_NUM_THREADS=1 PYTHONPATH=SOURCE/python python SCRIPT

A case is a function of the script, whose result must not differ from run to run:

    def call_NAME(): ...        is submitted to the pool
    def case_NAME(pool): ...    runs in the script

A script's cases share one pool of one worker, and run in the order of the file. TESTS_CASE=TEXT
runs only those whose names hold the text. A forked worker never learns what the script changes
after the first submit, so a case that changes something makes a pool of its own.
"""

import concurrent.futures
import multiprocessing
import os
import traceback

if os.environ["TESTS_POOL"] == "sortie":
    from sortie import Executor
else:
    Executor = concurrent.futures.ProcessPoolExecutor


def Pool(max_workers=1, start="fork", **arguments):
    if Executor is concurrent.futures.ProcessPoolExecutor:
        arguments["mp_context"] = multiprocessing.get_context(start)
    return Executor(max_workers, **arguments)


def each(pool, *functions):
    """Submits the functions one after the other, and lists their results."""
    return [pool.submit(function).result() for function in functions]


def outcome(function, *args):
    """Gives a result, or the type of the exception, for cases in which raising is right."""
    try:
        return function(*args)
    except Exception as error:
        return type(error).__name__


def run(namespace, **arguments):
    wanted = os.environ.get("TESTS_CASE", "")
    names = [name for name in namespace if name.startswith(("call_", "case_")) and wanted in name]
    with Pool(**arguments) as pool:
        for name in names:
            case = namespace[name]
            try:
                text = repr(case(pool) if name.startswith("case_") else pool.submit(case).result())
            except Exception as error:
                traceback.print_exc()
                text = f"RAISED {type(error).__name__}: {error}"
            print(f"{name}:", text.replace("\n", r"\n"), flush=True)
