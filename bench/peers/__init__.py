"""Measures sortie beside other runtimes. `bench/run peers` is the command.

`runtimes` lists the runtimes, which are called peers, and `workloads` lists the work that they get.
`comparison` runs one `trial` for each peer and workload. A trial is a program that starts the peer
through its driver and measures it, inside the namespaces that `sandbox` makes. `targets` checks the
figures, `report` and `chart` show them, and `publish` puts them into the manual.
"""
