"""The settings of Python and of libraries that a forked process would inherit.

A runner applies a setting once it has imported the setting's module. Most other settings need no
entry here, because statements such as `mp.dps = 50` and `xarray.set_options(keep_attrs=True)` are
found in the script's source.
"""

from __future__ import annotations

import os
from functools import partial
from typing import Any, Callable, NamedTuple

from . import logs

Probe = Callable[[], object]


class Setting(NamedTuple):
    """How to read and write the setting of one module. Each function takes the module."""

    read: Callable[[Any], object]
    write: Callable[[Any, Any], object]
    #: Returns functions whose results change when the setting does. They run at every submit, so
    #: they must be quick. Without them, `read` runs at every submit.
    probes: Callable[[Any], list[Probe]] | None = None
    #: Whether what a call has cached may be wrong after a change.
    changes_results: bool = True
    #: Whether each thread has its own value.
    is_per_thread: bool = False


def _read_sys(sys: Any) -> object:
    digits = sys.get_int_max_str_digits() if hasattr(sys, "get_int_max_str_digits") else None
    return sys.argv[:], sys.getrecursionlimit(), digits


def _probe_sys(sys: Any) -> list[Probe]:
    digits = getattr(sys, "get_int_max_str_digits", int)
    return [lambda: sys.argv[:], sys.getrecursionlimit, digits]


def _write_sys(sys: Any, value: Any) -> None:
    sys.argv[:], depth, digits = value
    sys.setrecursionlimit(depth)
    if digits is not None and hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(digits)


class _NamedCategory(type):
    """A category of warnings that matches by name, so that a filter need not import a library."""

    def __subclasscheck__(cls, subclass: type) -> bool:
        names = [(base.__module__, base.__qualname__) for base in subclass.__mro__]
        return (cls.__module__, cls.__qualname__) in names


def _read_filters(warnings: Any) -> object:
    return [
        (action, message, (category.__module__, category.__qualname__), module, line)
        for action, message, category, module, line in warnings.filters
        if isinstance(category, type)
    ]


def _write_filters(warnings: Any, filters: Any) -> None:
    warnings.resetwarnings()
    for action, message, (home, name), module, line in filters:
        category = _NamedCategory(name, (Warning,), {"__module__": home, "__qualname__": name})
        warnings.filters.append((action, message, category, module, line))


def _read_decimal(decimal: Any) -> object:
    context = decimal.getcontext()
    fields = context.prec, context.rounding, context.Emin, context.Emax
    return (*fields, context.capitals, context.clamp), context.traps.copy()


def _write_decimal(decimal: Any, value: Any) -> None:
    fields, traps = value
    decimal.setcontext(decimal.Context(*fields, traps=traps))


def _write_locale(locale: Any, name: str) -> None:
    try:
        locale.setlocale(locale.LC_ALL, name)
    except locale.Error:
        # Python itself sets LC_CTYPE from the environment, so a failure in that part alone is
        # harmless.
        chosen = [part for part in name.split(";") if not part.startswith("LC_CTYPE=")]
        if any(part.rpartition("=")[2] != "C" for part in chosen):
            raise locale.Error(
                f"the script's locale is not installed on {os.uname().nodename}: {name}"
            ) from None


def _write_numpy(numpy: Any, value: Any) -> None:
    numpy.seterr(**value[0])
    numpy.set_printoptions(**value[1])


def _flattened(options: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in options.items():
        flat.update(
            _flattened(value, f"{prefix}{name}.") if type(value) is dict else {prefix + name: value}
        )
    return flat


def _read_pandas(pandas: Any) -> object:
    options = _flattened(pandas._config.config._global_config)
    defaults = pandas._config.config._registered_options
    return {
        name: v for name, v in options.items() if name in defaults and v != defaults[name].defval
    }


def _write_pandas(pandas: Any, changed: dict[str, Any]) -> None:
    config = pandas._config.config
    for name, value in _flattened(config._global_config).items():
        if name in config._registered_options:
            wanted = changed.get(name, config._registered_options[name].defval)
            if wanted != value:
                pandas.set_option(name, wanted)


# Any other back end needs a screen or a notebook, which a call does not have.
_FILE_BACKENDS = ("agg", "cairo", "pdf", "pgf", "ps", "svg")


def _read_matplotlib(matplotlib: Any) -> object:
    parameters = dict(dict.items(matplotlib.rcParams))
    unsent = ["interactive"]
    if str(parameters["backend"]).lower() not in _FILE_BACKENDS:
        unsent.append("backend")
    return {name: value for name, value in parameters.items() if name not in unsent}


def _read_torch(torch: Any) -> object:
    return (
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        torch.get_float32_matmul_precision(),
    )


def _write_torch(torch: Any, value: Any) -> None:
    dtype, grad, deterministic, warn_only, precision = value
    torch.set_default_dtype(dtype)
    torch.set_grad_enabled(grad)
    if deterministic != torch.are_deterministic_algorithms_enabled():  # changing it is slow
        torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
    if precision != torch.get_float32_matmul_precision():
        torch.set_float32_matmul_precision(precision)


def _write_mpmath(mpmath: Any, value: Any) -> None:
    mpmath.mp.prec, mpmath.iv.prec, mpmath.mp.pretty = value


def _read_reducers(copyreg: Any) -> object:
    """Reads only the script's reducers, because a library registers its own at its import."""
    return {
        kind: f
        for kind, f in copyreg.dispatch_table.items()
        if getattr(f, "__module__", "") == "__main__"
    }


SETTINGS = {
    "sys": Setting(_read_sys, _write_sys, _probe_sys),
    "warnings": Setting(
        _read_filters,
        _write_filters,
        lambda warnings: [lambda: warnings.filters[:]],
        changes_results=False,
    ),
    "logging": Setting(
        logs.read_levels, logs.write_levels, logs.probe_levels, changes_results=False
    ),
    "loguru": Setting(logs.read_loguru, logs.write_loguru, changes_results=False),
    "decimal": Setting(_read_decimal, _write_decimal, is_per_thread=True),
    "_locale": Setting(
        lambda locale: locale.setlocale(locale.LC_ALL),
        _write_locale,
        # Asking for LC_ALL is slow. These two categories affect numbers and sorting.
        lambda locale: [
            partial(locale.setlocale, each) for each in (locale.LC_NUMERIC, locale.LC_COLLATE)
        ],
    ),
    "_csv": Setting(
        lambda csv: csv.field_size_limit(),
        lambda csv, limit: csv.field_size_limit(limit),
        lambda csv: [csv.field_size_limit],
    ),
    "copyreg": Setting(
        _read_reducers,
        lambda copyreg, table: copyreg.dispatch_table.update(table),
        lambda copyreg: [copyreg.dispatch_table.__len__],
        changes_results=False,
    ),
    "numpy": Setting(
        lambda numpy: (numpy.geterr(), numpy.get_printoptions()), _write_numpy, is_per_thread=True
    ),
    "pandas": Setting(
        _read_pandas,
        _write_pandas,
        lambda pandas: [partial(_flattened, pandas._config.config._global_config)],
    ),
    "matplotlib": Setting(
        _read_matplotlib,
        lambda matplotlib, parameters: dict.update(matplotlib.rcParams, parameters),
        lambda matplotlib: [lambda: list(dict.values(matplotlib.rcParams))],
    ),
    "sklearn": Setting(
        lambda sklearn: sklearn.get_config(),
        lambda sklearn, config: sklearn.set_config(**config),
        is_per_thread=True,
    ),
    "torch": Setting(_read_torch, _write_torch, is_per_thread=True),
    "mpmath": Setting(lambda m: (m.mp.prec, m.iv.prec, m.mp.pretty), _write_mpmath),
}
