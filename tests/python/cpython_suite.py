"""Runs CPython's own tests of ProcessPoolExecutor on sortie.Executor.

    PYTHONPATH=python ANY_PYTHON tests/python/cpython_suite.py

The cases come from the `test` package that it finds. They run as they are, but for two things: the
executor has started before a case's clock does, and where a case expects BrokenProcessPool it gets
the error of its own call, as a crash here breaks nothing else.
"""

import concurrent.futures
import importlib
import io
import multiprocessing
import os
import pickle
import pkgutil
import sys
import unittest

import sortie

# Every case that is not run, by its reason.
SKIPPED = {
    "it reads the process table, thread or queues inside ProcessPoolExecutor": [
        "ProcessPoolShutdown.test_context_manager_shutdown",
        "ProcessPoolShutdown.test_del_shutdown",
        "ProcessPoolShutdown.test_processes_terminate",
        "ProcessPoolShutdown.test_shutdown_no_wait",
        "ProcessPoolExecutor.test_idle_process_reuse",
        "ProcessPoolExecutor.test_idle_process_reuse_multiple",
        "ProcessPoolExecutor.test_idle_process_reuse_one",
        "ProcessPoolExecutor.test_killed_child",
        "ProcessPoolExecutor.test_max_tasks_per_child",
        "ProcessPoolExecutor.test_max_tasks_per_child_defaults_to_spawn_context",
        "ProcessPoolExecutor.test_python_finalization_error",
        "ProcessPoolExecutor.test_saturation",
        "ExecutorDeadlock.test_gh105829_should_not_deadlock_if_wakeup_pipe_full",
        "ExecutorDeadlock.test_shutdown_deadlock_pickle",
    ],
    "it passes a queue, which only a child of multiprocessing can use": [
        "FailingInitializer.test_initializer",
    ],
    "it expects a call's output on the script's stdout, and sortie gives it to the future": [
        "ProcessPoolShutdown.test_hang_gh83386",
        "ProcessPoolShutdown.test_interpreter_shutdown",
    ],
    "it is for Windows": ["ProcessPoolExecutor.test_max_workers_too_large"],
}
if sys.version_info < (3, 9):
    SKIPPED["it passes fn as a keyword, which Python 3.9 withdrew"] = [
        "ProcessPoolExecutor.test_submit_keyword"
    ]

PREFIX = "ProcessPoolSpawn"  # CPython makes each class once for each start method
SIDE_BY_SIDE = 4  # most of the time is sleep

StandardPool = concurrent.futures.ProcessPoolExecutor
CASES = {}


class ProcessPoolExecutor(sortie.Executor):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.submit(int).result()


def adapt(module):
    module.BrokenProcessPool = (sortie.TaskError, SystemExit, pickle.UnpicklingError)
    run_python = getattr(module, "assert_python_ok", None)

    def run_python_on_sortie(flag, text):
        standard = "from concurrent.futures import ProcessPoolExecutor"
        assert standard in text
        text = text.replace(standard, "from cpython_suite import ProcessPoolExecutor")
        return run_python(flag, text, PYTHONPATH=os.pathsep.join(sys.path))

    module.assert_python_ok = run_python_on_sortie


def find_cases():
    importlib.import_module("test.support").verbose = False
    concurrent.futures.ProcessPoolExecutor = ProcessPoolExecutor
    suite = importlib.import_module("test.test_concurrent_futures")
    inside = pkgutil.iter_modules(getattr(suite, "__path__", ()), suite.__name__ + ".")
    for module in [suite, *(importlib.import_module(found.name) for found in inside)]:
        adapt(module)
        for name, cls in vars(module).items():
            if name.startswith(PREFIX) and issubclass(cls, unittest.TestCase):
                assert cls.executor_type is ProcessPoolExecutor
                for method in unittest.defaultTestLoader.getTestCaseNames(cls):
                    CASES[f"{name[len(PREFIX) : -len('Test')]}.{method}"] = cls(method)


def run_case(name):
    for reason, names in SKIPPED.items():
        if name in names:
            return f"skipped {name}: {reason}"
    report = io.StringIO()
    result = unittest.TextTestRunner(report).run(CASES[name])
    if result.skipped:
        return f"FAILED {name}: it skipped itself, and is not listed: {result.skipped[0][1]}"
    return f"ok {name}" if result.wasSuccessful() else f"FAILED {name}\n{report.getvalue()}"


def main():
    find_cases()
    names = sorted(CASES, key=lambda name: "timeout" not in name)  # those sleep the longest
    with StandardPool(SIDE_BY_SIDE, multiprocessing.get_context("fork")) as pool:
        lines = sorted(pool.map(run_case, names))
    print("\n".join(lines))
    return any(line.startswith("FAILED") for line in lines)


if __name__ == "__main__":
    sys.exit(main())
