"""The script's classes and decorated functions behave on the worker as they do at home."""

import abc
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import inspect
import pickle
import typing

from pools import each, outcome, run

T = typing.TypeVar("T")
Kelvin = typing.NewType("Kelvin", float)
Point = collections.namedtuple("Point", "x y", defaults=[0])


def echo(value):
    return value


class Sample(typing.NamedTuple):
    name: str
    mass: float = 1.0

    def doubled(self):
        return self._replace(mass=2 * self.mass)


def case_namedtuples(pool):
    point, sample = pool.submit(echo, Point(1)).result(), pool.submit(Sample("a").doubled).result()
    return point, type(point) is Point, sample, type(sample) is Sample


@dataclasses.dataclass(frozen=True, order=True)
class Run:
    steps: int
    tags: tuple = dataclasses.field(default_factory=tuple, metadata={"unit": "none"})
    scale: dataclasses.InitVar[int] = 1
    version: typing.ClassVar[int] = 2


def call_dataclass_tools():
    fields = [(f.name, f.default is dataclasses.MISSING) for f in dataclasses.fields(Run)]
    return fields, dataclasses.asdict(Run(1)), dataclasses.replace(Run(1), steps=2, scale=1)


def case_dataclass_as_a_key(pool):
    return pool.submit(echo, {Run(1): "a"}).result()[Run(1)], dataclasses.asdict(Run(3))


class Phase(enum.Enum):
    SOLID = enum.auto()
    LIQUID = enum.auto()
    ICE = SOLID

    def melted(self):
        return Phase.LIQUID


class Planet(enum.Enum):
    EARTH = (5.97, 6.37)

    def __init__(self, mass, radius):
        self.mass, self.radius = mass, radius


class Element(enum.Enum):
    IRON = (26, "Fe")

    def __new__(cls, number, symbol):
        member = object.__new__(cls)
        member._value_, member.symbol = number, symbol
        return member


class Axis(enum.Flag):
    X = 1
    Y = 2


class Unit(str, enum.Enum):
    METRE = "m"


def case_enum_identity(pool):
    return pool.submit(Phase.ICE.melted).result() is Phase.LIQUID


def call_enum_alias():
    return Phase.ICE is Phase.SOLID, list(Phase.__members__), list(Phase)


def call_enum_with_init():
    return Planet.EARTH.mass, Planet.EARTH.radius


def call_enum_with_new():
    return Element(26).symbol


def call_flags_and_text_enums():
    return Axis.X in Axis.X | Axis.Y, Axis.X | Axis.Y, Unit("m"), Unit.METRE.upper()


class Slotted:
    __slots__ = ("x", "y")

    def __init__(self, x):
        self.x = x


def call_slots():
    return hasattr(Slotted(1), "__dict__"), outcome(setattr, Slotted(1), "z", 0)


def case_slots_there_and_back(pool):
    back = pool.submit(echo, Slotted(4)).result()
    return back.x, hasattr(back, "y")


class Shape(abc.ABC):
    sides: int

    @abc.abstractmethod
    def area(self) -> float: ...


class Square(Shape):
    def area(self):
        return 4.0


class Sized(abc.ABC):  # noqa: B024
    pass


Sized.register(tuple)


def call_abstract_class():
    return outcome(Shape), Square().area(), isinstance(Square(), Shape)


def call_virtual_subclass():
    return isinstance((), Sized), isinstance([], Sized)


class Box(typing.Generic[T]):
    def __init__(self, item: T):
        self.item = item


@typing.runtime_checkable
class HasItem(typing.Protocol):
    item: int


class Options(typing.TypedDict, total=False):
    steps: int


def call_generics_and_protocols():
    return Box[int](3).item, isinstance(Box(1), HasItem), Options(steps=1), Options.__total__


def call_new_type():
    return Kelvin(273.0)


def heat(sample: "Sample") -> "Point":
    pass


def call_hints_written_as_text():
    return typing.get_type_hints(heat)


class Integrator:
    registry: typing.ClassVar = {}

    def __init_subclass__(cls, *, key):
        Integrator.registry[key] = cls


class Euler(Integrator, key="euler"):
    pass


def call_registry_with_a_keyword():
    return {key: cls.__name__ for key, cls in Integrator.registry.items()}


class Filter:
    order: typing.ClassVar = []

    def __init_subclass__(cls):
        Filter.order.append(cls.label)


class LowPass(Filter):
    label = "low"


def call_registry_that_reads_the_subclass():
    return LowPass.label, Filter.order


class Force:
    pass


class Gravity(Force):
    pass


class Drag(Force):
    pass


def call_subclasses():
    return [cls.__name__ for cls in Force.__subclasses__()]


class Singleton(type):
    def __call__(cls):
        if "instance" not in vars(cls):
            cls.instance = super().__call__()
        return cls.instance


class Database(metaclass=Singleton):
    hits = 0


def hit():
    Database().hits += 1
    return Database().hits


def hits():
    return Database().hits


def case_singleton(pool):
    return each(pool, hit, hit, hits)


class Numbered(type):
    made = 0

    def __new__(cls, name, bases, namespace):
        Numbered.made += 1
        return super().__new__(cls, name, bases, {**namespace, "code": namespace["symbol"].upper()})


class Neon(metaclass=Numbered):
    symbol = "ne"


def call_metaclass_runs_once():
    return Neon.code, Numbered.made


class Positive:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner):
        return getattr(instance, self.name)

    def __set__(self, instance, value):
        if value <= 0:
            raise ValueError(self.name)
        setattr(instance, self.name, value)


class Particle:
    mass = Positive()

    def __init__(self, mass):
        self.mass = mass


def call_descriptor():
    return Particle(2).mass, outcome(Particle, -1)


class Mesh:
    builds = 0

    @functools.cached_property
    def nodes(self):
        self.builds += 1
        return [0, 1]


def call_cached_property():
    mesh = Mesh()
    return mesh.nodes, mesh.nodes, mesh.builds


class Series:
    @functools.lru_cache(maxsize=None)  # noqa: B019
    def term(self, n):
        return 1 / n


def case_method_with_lru_cache(pool):
    return list(pool.map(Series().term, [1, 2]))


class Lattice:
    def __init__(self, size):
        self.__size = size

    @property
    def size(self):
        return self.__size

    @classmethod
    def unit(cls):
        return cls(1)

    @staticmethod
    def dimensions():
        return 3

    def scaled(self, factor):
        return self.size * factor

    class Site:
        pass


class Cubic(Lattice):
    def scaled(self, factor):
        return super().scaled(factor) ** 3


def case_kinds_of_method(pool):
    unit, *rest = each(pool, Cubic.unit, Cubic.dimensions)
    return type(unit) is Cubic, rest, pool.submit(Cubic(2).scaled, 2).result()


class Supercell(Lattice):
    doubled = functools.partialmethod(Lattice.scaled, 2)


def call_partialmethod():
    return Supercell(2).doubled()


def call_qualified_names():
    return Lattice.Site.__qualname__, Lattice.Site.__module__, Lattice.scaled.__qualname__


def call_pickle_and_copy_within_the_call():
    return pickle.loads(pickle.dumps(Cubic(2))).size, copy.deepcopy(Cubic(3)).size


class Walker:
    born = 0

    def __init__(self):
        Walker.born += 1
        self.number = Walker.born


def case_class_attribute_as_a_counter(pool):
    return [walker.number for walker in each(pool, Walker, Walker, Walker)], Walker.born


def case_a_result_leaves_the_scripts_class_alone(pool):
    before = dict(vars(Lattice))
    pool.submit(Lattice.unit).result()
    return [name for name, value in before.items() if vars(Lattice)[name] is not value]


def case_function_as_a_result(pool):
    return pool.submit(echo, echo).result() is echo, pool.submit(echo, Cubic).result() is Cubic


class Missing:
    def __reduce__(self):
        return "ABSENT"


ABSENT = Missing()


def is_absent(value):
    return value is ABSENT


def case_sentinel_that_pickles_by_name(pool):
    return pool.submit(is_absent, ABSENT).result(), pool.submit(echo, ABSENT).result() is ABSENT


class Attributes(dict):
    __getattr__ = dict.__getitem__


HYPER = Attributes(rate=0.1)


def call_dict_with_attributes():
    return HYPER.rate


@functools.singledispatch
def size(value):
    return "unknown"


@size.register
def _(value: Point):
    return "point"


@size.register(int)
def _(value):
    return "integer"


def case_singledispatch(pool):
    return list(pool.map(size, [1, Point(1), "a"]))


class Printer:
    @functools.singledispatchmethod
    def show(self, value):
        return "anything"

    @show.register
    def _(self, value: float):
        return "real"


def call_singledispatchmethod():
    return Printer().show(1.0), Printer().show("a")


def counted(function):
    calls = 0

    @functools.wraps(function)
    def wrapper(*args):
        nonlocal calls
        calls += 1
        return function(*args), calls

    return wrapper


@counted
def square(x):
    """Squares."""
    return x * x


def call_wrapped_function():
    return square(2), square.__name__, square.__doc__, str(inspect.signature(square))


def case_a_decorators_state_lasts(pool):
    return list(pool.map(square, [3, 4])), pool.submit(square, 5).result()


class Memoized:
    def __init__(self, function):
        functools.update_wrapper(self, function)
        self.known = {}

    def __call__(self, n):
        if n not in self.known:
            self.known[n] = self.__wrapped__(n)
        return self.known[n]


@Memoized
def factorial(n):
    return n * factorial(n - 1) if n else 1


@contextlib.contextmanager
def unit(name):
    yield name.upper()


def call_class_as_a_decorator():
    with unit("ev") as name:
        return factorial(5), len(factorial.known), name


def call_source_of_a_function():
    return inspect.getsource(echo)


def call_source_of_a_class():
    return inspect.getsource(Drag)


run(globals())
