"""The errors for a module's object that calls need and that cannot be sent."""

import textwrap

import pytest


def test_a_lock_that_cannot_be_shared_is_an_error_and_not_each_runners_own(scripts, tmp_path):
    (tmp_path / "lab.py").write_text(
        "import multiprocessing\nlock = multiprocessing.Lock()\n"
        "def locked():\n    with lock: pass\ndef other(): return 1\n"
    )
    scripts.run("""
        import lab, sortie
        with sortie.Executor(1) as pool:
            assert pool.submit(lab.other).result() == 1
            assert "lab.lock" in str(pool.submit(lab.locked).exception())
    """)


DATABASES = """
import sqlite3
db, file = sqlite3.connect(":memory:"), sqlite3.connect("a.db")
db.execute("create table t (x)")
class Store:
    def __init__(self): self.open("a.db")
    def open(self, path): self.db = sqlite3.connect(path)
store = Store()
def add(): db.execute("insert into t values (1)")
def use(path):
    global file
    file = sqlite3.connect(path)
def look(): return [each.execute("select 1").fetchone()[0] for each in (db, file, store.db)]
"""


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("lab.db.execute('insert into t values (1)')", "lab.db"),
        ("lab.add()", "lab.db"),
        ("lab.use('b.db')", "lab.file"),
        ("lab.store.open('b.db')", "lab.store"),
    ],
)
def test_a_change_that_cannot_be_sent_is_an_error(scripts, tmp_path, change, name):
    (tmp_path / "lab.py").write_text(DATABASES)
    scripts.run(f"""
        import lab, sortie

        def change():
            {change}

        def main(debug=False):
            if debug:
                change()
            with sortie.Executor(1) as pool:
                assert pool.submit(lab.look).result() == [1, 1, 1]
                change()
                error = str(pool.submit(lab.look).exception())
                assert "line 12 of the script changes the Connection in {name}," in error, error
                assert pool.submit(lambda: lab.__name__).result() == "lab"

        main()
    """)


def test_an_object_that_the_script_has_opened_on_something_else_is_an_error(scripts, tmp_path):
    (tmp_path / "lab.py").write_text(
        textwrap.dedent("""
            import sqlite3
            class Store:
                path = db = None
                def open(self, path):
                    self.path = path
                    self.db = sqlite3.connect(path)
            store = Store()
            def look(): return store.db is not None
        """)
    )
    scripts.run("""
        import lab, sortie
        if lab.store.db is None:
            lab.store.open("a.db")
        with sortie.Executor(1) as pool:
            assert "changes the Store in lab.store" in str(pool.submit(lab.look).exception())
    """)
