"""Syntax and methods that the older Pythons lack."""

import abc
import dataclasses
import enum
import functools
import itertools
import os
import sys
import typing

from pools import Pool, each, outcome, run

type Vector = list[float]


class Stack[T]:
    def __init__(self, *items: T):
        self.items = list(items)


def first[T](stack: Stack[T]) -> T:
    return stack.items[0]


def call_type_parameters():
    return first(Stack[int](1, 2)), [each.__name__ for each in Stack.__type_params__]


def call_type_alias():
    return Vector.__value__


@dataclasses.dataclass(slots=True, kw_only=True, frozen=True)
class Atom:
    symbol: str
    bond: Bond | None = None


@dataclasses.dataclass
class Bond:
    order: int


class Field(abc.ABC):
    strength: float

    @abc.abstractmethod
    def at(self, x: float) -> float: ...


def call_dataclass_with_slots():
    return Atom(symbol="C", bond=Bond(2)), hasattr(Atom(symbol="H"), "__dict__")


def call_annotation_of_a_later_class():
    return typing.get_type_hints(Atom)


def call_abstract_class_with_annotations():
    return outcome(Field), Field.__annotations__


def halve(x: OnlyForTheTypeChecker):  # noqa: F821
    return x / 2


def case_annotation_that_cannot_be_evaluated(pool):
    return pool.submit(halve, 3).result()


class Spin(enum.StrEnum):
    UP = enum.auto()


def classify(value):
    match value:
        case Bond(order):
            return order
        case Spin.UP:
            return "up"


def case_match(pool):
    return list(pool.map(classify, [Bond(3), Spin.UP, None]))


def fail_twice():
    group = ExceptionGroup("sweep", [ValueError(1), KeyError(2)])
    group.add_note("at step 3")
    raise group


def case_exception_group(pool):
    error = pool.submit(fail_twice).exception()
    return error.exceptions, error.__notes__


def case_placeholder(pool):
    return list(pool.map(functools.partial(pow, functools.Placeholder, 2), range(3)))


def case_buffersize(pool):
    return list(itertools.islice(pool.map(abs, itertools.count(), buffersize=2), 5))


def case_max_tasks_per_child(_):
    with Pool(start="spawn", max_tasks_per_child=2) as pool:
        pids = each(pool, *[os.getpid] * 5)
    return [pids.index(pid) for pid in pids]


def stopped_by(method):
    with Pool() as pool:
        pool.submit(abs, 1).result()
        getattr(pool, method)()
        return outcome(pool.submit, abs, 1)


def case_terminate_workers(_):
    return stopped_by("terminate_workers")


def case_kill_workers(_):
    return stopped_by("kill_workers")


def call_limit_on_digits():
    return len(str(10**5000))


if __name__ == "__main__":
    sys.set_int_max_str_digits(0)
    run(globals())
