"""Which code calls run when one of the user's modules is edited or reloaded."""

import pytest


def test_a_module_that_is_edited_while_calls_go_on_stays_as_it_was(scripts, tmp_path):
    (tmp_path / "lab.py").write_text("def version(): return 1\n")
    scripts.run("""
        import importlib, pathlib, lab, sortie
        with sortie.Executor(1, max_tasks_per_child=1) as pool:
            assert pool.submit(lab.version).result() == 1
            pathlib.Path("lab.py").write_text("def version(): return 22\\n")
            assert pool.submit(lab.version).result() == 1
            importlib.reload(lab)
            assert pool.submit(lab.version).result() == 22
    """)


EDITS = {
    "a function": ("n * 2", "n * 22"),
    "a method": ("return 3", "return 33"),
    "a default": ("n=5", "n=55"),
    "a class's constant": ("SIZE = 7", "SIZE = 77"),
    "a variable": ("RATE = 1", "RATE = 11"),
    "a mistake": ("RATE = 1", "RATE = ("),
}
EDITED = """
RATE = 1
class Grid:
    SIZE = 7
    def rank(self): return 3
def look(n=5): return n * 2, RATE, Grid.SIZE, Grid().rank()
"""


@pytest.mark.parametrize("order", ["lab, sortie", "sortie, lab"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_before_the_first_submit_does_not_reach_calls(scripts, tmp_path, edit, order):
    (tmp_path / "lab.py").write_text(EDITED)
    scripts.run(f"""
        import pathlib, {order}
        file = pathlib.Path("lab.py")
        file.write_text(file.read_text().replace(*{EDITS[edit]!r}))
        with sortie.Executor(1) as pool:
            assert pool.submit(lab.look).result() == (10, 1, 7, 3)
    """)


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_before_the_import_of_sortie_is_an_error(scripts, tmp_path, edit):
    (tmp_path / "lab.py").write_text(EDITED)
    scripts.run(f"""
        import importlib, pathlib, pytest, sys
        sys.dont_write_bytecode = False
        import lab
        file = pathlib.Path("lab.py")
        file.write_text(file.read_text().replace(*{EDITS[edit]!r}))
        import sortie
        with sortie.Executor(1) as pool:
            for _ in range(2):
                with pytest.raises(ImportError, match=r"lab.py has been edited.*reload\\(lab\\)"):
                    pool.submit(lab.look).result()
            file.write_text(file.read_text().replace("RATE = (", "RATE = 111"))
            importlib.reload(lab)
            assert pool.submit(lab.look).result() == lab.look() != (10, 1, 7, 3)
    """)


def test_a_new_comment_is_no_edit(scripts, tmp_path):
    (tmp_path / "lab.py").write_text(EDITED)
    scripts.run("""
        import pathlib, pytest, sys
        sys.dont_write_bytecode = False
        import lab
        file = pathlib.Path("lab.py")
        file.write_text("# A note.\\n" + file.read_text())
        import sortie
        with sortie.Executor(1) as pool:
            assert pool.submit(lab.look).result() == (10, 1, 7, 3)
    """)


@pytest.mark.parametrize("edit", ["a function", "a method", "a variable", "a class's constant"])
def test_calls_follow_autoreload(scripts, tmp_path, edit):
    (tmp_path / "lab.py").write_text(EDITED)
    cells = [
        "%load_ext autoreload",
        "%autoreload 2",
        "import os, pathlib, sortie, lab; pool = sortie.Executor(1)",
        "assert pool.submit(lab.look).result() == (10, 1, 7, 3)",
        f"pathlib.Path('lab.py').write_text({EDITED.replace(*EDITS[edit])!r})",
        "os.utime('lab.py', (2**31, 2**31))",
        "assert pool.submit(lab.look).result() == lab.look() != (10, 1, 7, 3)",
        "with sortie.Executor(1) as new: assert new.submit(lab.look).result() == lab.look()",
        "pool.shutdown()",
    ]
    scripts.run(f"""
        from IPython import InteractiveShell
        shell = InteractiveShell.instance()
        for cell in {cells!r}:
            shell.run_cell(cell, store_history=True).raise_error()
    """)


def test_a_function_that_a_reload_has_left_behind_is_no_edit(scripts, tmp_path):
    (tmp_path / "lab.py").write_text(EDITED)
    scripts.run("""
        import importlib, pathlib, lab, sortie
        pathlib.Path("lab.py").write_text("def new(): return 'new'")
        importlib.reload(lab)
        with sortie.Executor(1) as pool:
            assert pool.submit(lab.new).result() == "new"
    """)
