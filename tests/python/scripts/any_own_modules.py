"""The script changes its own modules before it starts the pool."""

import importlib.util
import sys
import types
import xml.dom.minidom
from pathlib import Path

import config
import lab_tools.units
import solver
from config import PARAMETERS, Physics
from pools import each, run

config.STEPS = 500
for key, value in {"METHOD": "rk4", "ADDED": 3}.items():
    setattr(config, key, value)
vars(config).update(TOLERANCE=1e-9)
del config.OBSOLETE
config.PARAMETERS.update(mass=2.5)
config.PARAMETERS["grid"]["nx"] = 64
config.SPECIES.append("He")
config.OPTIONS.verbose = True
config.configure("double")
config.Physics.gravity = 1.62
config.potential = lambda x: x**4

Path("plugins").mkdir()
Path("plugins/drag.py").write_text("def force(v):\n    return -2 * v\n")
sys.path.insert(0, str(Path("plugins").resolve()))
drag = importlib.import_module("drag")

Path("case-1.py").write_text("REYNOLDS = 100\ndef scaled(x):\n    return x * REYNOLDS\n")
spec = importlib.util.spec_from_file_location("loaded_case", "case-1.py")
loaded = sys.modules["loaded_case"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(loaded)

made = types.ModuleType("made")
made.SIZE = 4

INCHES = {"cm": lambda x: x * lab_tools.units.INCH}
root_tag = lambda text: xml.dom.minidom.parseString(text).firstChild.tagName  # noqa: E731


@config.hook
def triple(x):
    return 3 * x


class Fast(solver.Model):
    def rate(self):
        return 100


def call_assignment():
    return config.STEPS


def call_setattr():
    return config.METHOD, config.ADDED, config.TOLERANCE


def call_deletion():
    return hasattr(config, "OBSOLETE")


def call_changes_in_place():
    return config.PARAMETERS, config.SPECIES, config.OPTIONS


def call_imported_dict():
    return PARAMETERS, PARAMETERS is config.PARAMETERS


def call_configure():
    return config.precision()


def call_class_attribute():
    return Physics.gravity, Physics().gravity


def call_import_within_the_call():
    from config import STEPS

    return STEPS


def call_read_by_another_module():
    return solver.describe()


def case_a_modules_function_submitted_itself(pool):
    return pool.submit(solver.describe).result(), list(pool.map(solver.energy, [1, 2]))


def case_function_registered_with_a_module(pool):
    return pool.submit(solver.apply_hook, "triple", 2).result()


def case_subclass_registered_with_a_module(pool):
    return pool.submit(solver.build, "Fast").result()


def note():
    config.CALLS.append(None)


def case_a_modules_state_lasts_on_the_worker(pool):
    return each(pool, note, solver.count_calls, note, solver.count_calls), config.CALLS


def refine():
    config.STEPS *= 2


def case_a_call_changes_what_the_script_set(pool):
    return each(pool, refine, refine, call_assignment), config.STEPS


def case_folder_added_to_the_path(pool):
    return list(pool.map(drag.force, [1, 2]))


def call_module_loaded_from_a_file():
    return loaded.scaled(2)


def case_function_of_a_module_loaded_from_a_file(pool):
    return pool.submit(loaded.scaled, 3).result()


def call_module_made_in_the_script():
    return made.SIZE


def call_submodule_named_in_a_lambda():
    return INCHES["cm"](2)


def call_librarys_submodule_named_in_a_lambda():
    return root_tag("<atom/>")


run(globals())
