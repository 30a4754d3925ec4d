# Put in your own partitions and accounts. ../sites has files for known machines.
budget_node_hours: 10
pools:
  cpu:
    provider: slurm
    partition: cpu
    account: abc123
    walltime: 30m
    max_blocks: 2
  gpu:
    provider: slurm
    partition: gpu
    account: abc123
    cpus: 4       # a part of a node
    gpus: 1
    walltime: 10m
