"""Stands in for the mpiexec of HPE's PALS, which cannot be installed. It starts every rank here.

It takes the options of that manual which sortie uses, and refuses any other. Each rank gets the
PALS_RANKID, a file from$RANK as its PALS_FD, and its host in PLACED_ON. With $MPIEXEC_IS_DEAF it
takes no notice of --pmi, and with $MPIEXEC_LINGERS it stays when the ranks have ended.
"""

import argparse
import os
import signal
import subprocess
import sys
from pathlib import Path


def parser(first):
    options = argparse.ArgumentParser(prog="mpiexec", allow_abbrev=False)
    options.add_argument("-n", type=int, required=True)
    options.add_argument("--hosts")
    options.add_argument("command", nargs=argparse.REMAINDER)
    if first:  # these are for the whole launch
        options.add_argument("--version", action="version", version="mpiexec version 1.8.0")
        options.add_argument("--ppn", type=int)
        options.add_argument("--hostfile", type=Path)
        options.add_argument("--cpu-bind", choices=["none"], required=True)
        options.add_argument("--no-transfer", action="store_true", required=True)
        default = os.environ.get("PALS_PMI", "cray")
        options.add_argument("--pmi", choices=["cray", "pmix", "none"], default=default)
    return options


def sections():
    texts = "\0".join(sys.argv[1:]).split("\0:\0")
    return [parser(not i).parse_args(text.split("\0")) for i, text in enumerate(texts)]


def place(section):
    if section.hosts:
        return [section.hosts] * section.n
    hosts = dict.fromkeys(section.hostfile.read_text().split())
    placed = [host for host in hosts for _ in range(section.ppn)]
    if len(placed) < section.n:
        sys.exit("Cannot place all ranks on node list")
    return placed[: section.n]


def start(rank, host, command, pmi):
    with open(f"from{rank}", "w") as file:
        given = {"PALS_RANKID": str(rank), "PALS_FD": str(file.fileno()), "PLACED_ON": host}
        if pmi == "pmix" and "MPIEXEC_IS_DEAF" not in os.environ:
            given["PMIX_NAMESPACE"] = "pals"
        return subprocess.Popen(command, env=os.environ | given, pass_fds=[file.fileno()])


def main():
    launch = sections()
    ranks = [(host, section.command) for section in launch for host in place(section)]
    started = [start(rank, *each, launch[0].pmi) for rank, each in enumerate(ranks)]
    codes = [process.wait() for process in started]
    if "MPIEXEC_LINGERS" in os.environ:
        signal.pause()
    sys.exit(max(codes))


main()
