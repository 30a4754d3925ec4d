"""A sheet of which 1% fails is corrected, and only those rows run again."""

import csv
import io
import json
import math

ROWS = 1500


def sheet(slips, **dialect):
    rows = [[f"s{n}", str(280 + n % 100), "2.50"] for n in range(ROWS)]
    for turn, row in enumerate(rows[42::100] if slips else []):
        row[1:] = [[row[1], "2,5"], [row[1], ""], [row[1] + "0", "2.50"]][turn % 3]
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([["sample", "temperature", "concentration"], *rows])
    return text.getvalue()


def test_only_the_corrected_rows_run_again(user):
    start, why, finish = user.copy_example("sweep")
    (user.cwd / "params.csv").write_text(sheet(slips=True))
    user(start)
    failed = list(csv.DictReader((user.cwd / "failed.csv").open()))
    assert [row["item"].split(",")[0] for row in failed] == [f"s{n}" for n in range(42, ROWS, 100)]

    said = user(why).stdout
    assert said.count("5 tasks (") == 3
    for line in ("concentration is not a number: 2,5", "concentration is empty", "is outside 250"):
        assert line in said
    assert "`sortie retry 1`, which takes any corrections from params.csv" in said

    # A spreadsheet program saves it with its own delimiter, and with 2.5 for 2.50.
    saved = sheet(slips=False, delimiter=";").replace("2.50", "2.5")
    (user.cwd / "params.csv").write_text(saved, encoding="utf-8-sig")
    assert "15 tasks of job 1 will run again, 15 with corrected values" in user(finish).stdout

    rates = [2.5e7 * math.exp(-50000 / (8.314 * (280 + n % 100))) for n in range(ROWS)]
    expected = [f"s{n},{rate:.4g}" for n, rate in enumerate(rates)]
    assert (user.cwd / "rates.csv").read_text().splitlines() == expected
    tasks = json.loads(user("sortie tasks sweep --json").stdout)
    assert [task["attempts"] for task in tasks] == [1 + (n % 100 == 42) for n in range(ROWS)]
    assert user("squeue --noheader --states PD,R").stdout == ""
