"""A user's own module, which reads config where the script cannot see it."""

import config


def describe():
    return config.STEPS, config.METHOD, config.PARAMETERS["mass"], config.precision()


def energy(x):
    return config.potential(x) * config.Physics.gravity


def count_calls():
    return len(config.CALLS)


def apply_hook(name, x):
    return config.HOOKS[name](x)


class Model:
    known = {}  # noqa: RUF012

    def __init_subclass__(cls):
        Model.known[cls.__name__] = cls

    def rate(self):
        return 1


def build(name):
    return Model.known[name]().rate()
