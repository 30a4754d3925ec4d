# ALCF Polaris. This file has not been run on that machine. Put in your project.
interface: hsn0
pools:
  debug:
    provider: pbs
    queue: debug      # 1 or 2 nodes, for at most an hour
    account: myproject
    nodes: 2
    gpus: 4
    select: system=polaris
    directives: ["-l filesystems=home:eagle"]   # a job must name those that it uses
    walltime: 1h
    mpi: pals
    env: {TMPDIR: /tmp}                         # the default is too long for a socket's path
