"""The log records and warnings of calls reach the script."""

import logging

import pytest

from harness import wait_until

log = logging.getLogger("study")


def test_a_record_arrives_while_its_call_runs(pool, gate, caplog):
    hold = gate.hold

    def work():
        log.debug("hidden")
        log.info("step %d", 1, extra={"sample": [7]})
        hold()

    caplog.set_level(logging.INFO, "study")
    future = pool.submit(work)
    wait_until(lambda: caplog.records)
    assert not future.done()
    gate.open()
    future.result()
    (record,) = caplog.records
    assert (record.getMessage(), record.funcName, record.sample) == ("step 1", "work", [7])


def test_every_record_comes_once_in_order_and_before_the_result(pool, caplog):
    def work(name):
        for n in range(5000):
            log.warning("%s %d", name, n)
        log.warning("%s %s", name, "x" * 200_000)

    for name, future in [(name, pool.submit(work, name)) for name in "ab"]:
        future.result()
        own = [text[2:] for text in list(caplog.messages) if text[0] == name]
        assert own == [*map(str, range(5000)), "x" * 200_000]


def test_ranks_and_the_items_of_a_map_log_too(pool, caplog):
    list(pool.map(log.error, range(500)))
    pool.options(ranks=2).submit(log.error, 500).result()
    assert sorted(map(int, caplog.messages)) == [*range(501), 500]


def test_a_level_holds_from_the_next_submit_on(pool, caplog):
    for level in logging.ERROR, logging.DEBUG, logging.ERROR:
        caplog.set_level(level, "study")
        assert pool.submit(log.getEffectiveLevel).result() == level


POOLS = ["concurrent.futures.ProcessPoolExecutor", "sortie.Executor"]


@pytest.mark.parametrize("pool", POOLS)
def test_the_scripts_handlers_and_a_calls_own(scripts, tmp_path, pool):
    (tmp_path / "solver.py").write_text(
        "import logging\nlog = logging.getLogger('solver')\n"
        "log.addHandler(logging.FileHandler('solver.log'))\n"
    )
    process = scripts.start(f"""
        import concurrent.futures, logging, warnings, solver, sortie
        logging.basicConfig(filename="main.log", level=logging.INFO, format="%(name)s: %(message)s")

        def work():
            logging.basicConfig(filename="unused.log")
            solver.log.info("solved")
            own = logging.getLogger("own")
            own.propagate = False
            own.addHandler(logging.FileHandler("own.log"))
            own.info("private")
            try:
                1 / 0
            except ZeroDivisionError:
                logging.exception("caught")
            warnings.warn("drifting")

        with {pool}(1) as pool:
            pool.submit(work).result()
    """)
    assert process.communicate()[1].count("UserWarning: drifting") == 1
    logs = {path.stem: path.read_text().splitlines() for path in tmp_path.glob("*.log")}
    main = logs.pop("main")
    assert logs == {"solver": ["solved"], "own": ["private"]}
    assert main[:2] + main[-1:] == [
        "solver: solved",
        "root: caught",
        "ZeroDivisionError: division by zero",
    ]


def test_records_of_nested_calls_reach_the_outermost_script(scripts):
    printed = scripts.run("""
        import logging, sys, sortie
        logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message)s")

        def descend(depth):
            logging.info("depth %d", depth)
            if depth < 2:
                with sortie.Executor() as pool:
                    pool.submit(descend, depth + 1).result()

        descend(0)
    """)
    assert printed == "depth 0\ndepth 1\ndepth 2\n"


@pytest.mark.parametrize("pool", POOLS)
def test_loguru(scripts, tmp_path, science, pool):
    scripts.run(
        f"""
        import concurrent.futures, sortie
        from loguru import logger
        logger.remove()
        logger.add("run.log", level="INFO", format="{{level}} {{function}} {{extra}} {{message}}")

        def work():
            logger.debug("hidden")
            logger.bind(sample=3).info("{{braces}}")

        with {pool}(1) as pool:
            pool.submit(work).result()
        """,
        python=science,
    )
    assert (tmp_path / "run.log").read_text() == "INFO work {'sample': 3} {braces}\n"
