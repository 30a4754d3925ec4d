"""Scripts as scientists write them print the same under sortie as under a forked process pool.

The start of a name in scripts/ says which Pythons run it. The other files there are the modules
that those scripts import. scripts/pools.py says how to write a case, and how to run one by hand.
"""

import difflib
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).with_name("scripts")
PYTHONS = {
    "any": ["oldest", "usual", "newest"],  # the standard library and NumPy
    "newest": ["newest"],
    "notebook": ["usual"],
    "science": ["science"],
}
RUNS = [
    pytest.param(script, which, id=f"{script.stem}-{which}")
    for kind, pythons in PYTHONS.items()
    for script in sorted(SCRIPTS.glob(f"{kind}_*.py"))
    for which in pythons
]


@pytest.fixture
def python(which, pythons, request):
    if which == "usual":
        return sys.executable
    return request.getfixturevalue("science") if which == "science" else pythons(which)


def run(python, script, pool, directory):
    """Gives the lines that a script printed, then how it ended, and apart from them its stderr."""
    (directory / pool).mkdir()
    out, err = directory / f"{pool}.out", directory / f"{pool}.err"
    with out.open("w") as stdout, err.open("w") as stderr:
        process = subprocess.Popen(
            [python, script],
            # A forked worker hangs in OpenMP if the script has used its threads.
            env={**os.environ, "TESTS_POOL": pool, "OMP_NUM_THREADS": "1"},
            cwd=directory / pool,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
    try:
        end = f"exit {process.wait(timeout=120)}"
    except subprocess.TimeoutExpired:
        end = "no exit within 120 s"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return [*out.read_text().splitlines(), end], err.read_text()


@pytest.mark.timeout(300)
@pytest.mark.parametrize(("script", "which"), RUNS)
def test_script(script, python, tmp_path):
    expected, errors = run(python, script, "fork", tmp_path)
    raised = [line for line in expected if ": RAISED " in line]
    assert expected[:-1] and expected[-1] == "exit 0" and not raised, errors

    printed, errors = run(python, script, "sortie", tmp_path)
    if printed != expected:
        print(errors, file=sys.stderr)
        lines = difflib.unified_diff(expected, printed, "fork", "sortie", n=0, lineterm="")
        pytest.fail("\n".join(line for line in lines if not line.startswith("@@")), pytrace=False)
