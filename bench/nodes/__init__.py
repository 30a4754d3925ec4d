"""The part of the `transfers` benchmarks that runs inside the lab.

`trial` is a program for the login node. It starts a runtime on every node through one of the
`drivers`, and gives it the `workloads`.
"""

#: The cores of each node.
CPUS = 2
#: How many chains there are, and how many arrays each has.
CHAINS, LINKS = 6, 6
#: The sizes of a part of the all-to-all and of the argument for all nodes, in arrays of a chain.
PART_SIZE, ARGUMENT_SIZE = 2, 4
