"""Measures sortie beside its baselines. `bench/run` is the command.

A benchmark is a function that takes a `Testbed`, runs one round, checks that the work was done, and
returns rows for the table. Start in `__main__`, which lists the benchmarks by name.
"""
