"""A call that waits for an executor of its own lends its cores to that executor's calls."""


def test_executors_nest_four_deep_on_one_core(scripts):
    stdout = scripts.run("""
        import sortie

        def leaves(depth):
            if depth == 0:
                return 1
            with sortie.Executor() as inner:
                return sum(inner.map(leaves, [depth - 1] * 2))

        with sortie.Executor(local_cpus=1) as pool:
            print(list(pool.map(leaves, [3, 3])))
    """)
    assert stdout == "[8, 8]\n"


def test_calls_and_commands_nest_in_each_other(scripts):
    stdout = scripts.run("""
        import subprocess, sys
        import sortie

        INNERMOST = "import sortie; print(sortie.Executor().submit(abs, -7).result())"

        def through_a_command(_):
            command = ["sortie", "run", "--array", "3-4", "--", sys.executable, "-c", INNERMOST]
            return subprocess.check_output(command, text=True).split()

        with sortie.Executor(local_cpus=1) as pool:
            print(list(pool.map(through_a_command, range(2))))
    """)
    assert stdout == "[['7', '7'], ['7', '7']]\n"


def test_an_inner_call_may_be_wider_than_the_outer(scripts):
    stdout = scripts.run("""
        import os
        import sortie

        def outer(_):
            with sortie.Executor() as inner:
                return inner.options(cpus=2).submit(os.getenv, "SORTIE_CPUS").result()

        with sortie.Executor(local_cpus=2) as pool:
            print(*pool.map(outer, range(4)))
    """)
    assert stdout == "2 2 2 2\n"


def test_a_deadlock_is_named_to_the_script_and_raised_in_the_call(scripts):
    script = scripts.start("""
        import sortie

        def outer():
            with sortie.Executor() as inner:
                return str(inner.options(gpus=1).submit(abs, 1).exception())

        with sortie.Executor(local_cpus=2, local_gpus=1) as pool:
            print(pool.options(gpus=1).submit(outer).result())
    """)
    stdout, stderr = script.communicate(timeout=90)
    assert "sortie: deadlock: a task waits for job 2" in stderr
    assert "deadlock" in stdout and "too few GPUs" in stdout


def test_an_executor_that_an_initializer_made_serves_every_later_call(scripts):
    printed = scripts.run("""
        import sortie

        def start():
            global inner
            inner = sortie.Executor()

        with sortie.Executor(local_cpus=1, initializer=start) as pool:
            print([pool.submit(lambda: inner.submit(abs, -n).result()).result() for n in range(3)])
    """)
    assert printed == "[0, 1, 2]\n"
