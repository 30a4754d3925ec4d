"""A user's own settings, which scripts change before they start a pool."""

import types

STEPS = 10
METHOD = "euler"
TOLERANCE = 1e-3
OBSOLETE = True
PARAMETERS = {"mass": 1.0, "grid": {"nx": 8}}
SPECIES = ["H"]
OPTIONS = types.SimpleNamespace(verbose=False)
UNSET = object()
HOOKS = {}
CALLS = []
_precision = "single"


class Physics:
    gravity = 9.81


def configure(precision):
    global _precision
    _precision = precision


def precision():
    return _precision


def hook(function):
    HOOKS[function.__name__] = function
    return function


def potential(x):
    return x * x


def lookup(value=UNSET):
    return "default" if value is UNSET else "given"
