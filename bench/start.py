"""How long the smallest run takes."""

from __future__ import annotations

import statistics

from .table import Baseline, Row, Under
from .testbed import Testbed, check


def start_to_exit(testbed: Testbed) -> list[Row]:
    # `true` leaves no sign that it ran, so first check with `echo` that `run` does its work.
    output = testbed.sortie("run", "--", "echo", "ran").stdout
    check(output == "ran\n", f"`sortie run -- echo ran` printed {output!r}")

    def milliseconds(*command: object) -> float:
        return 1000 * statistics.median(
            testbed.run(*command).seconds for _ in range(testbed.sizes.starts)
        )

    ours, theirs = testbed.in_turns(
        lambda: milliseconds(testbed.binary, "run", "--", "true"), lambda: milliseconds("true")
    )
    work = "`sortie run -- true`, start to exit"
    alone = Baseline("`true` alone", theirs)
    return [Row(work, ours, "ms", Under(100), synced=False, baseline=alone)]
