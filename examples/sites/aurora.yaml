# ALCF Aurora. This file has not been run on that machine. Put in your project.
# ALCF wants jobs submitted from a project's directory, so name one with --dir.
interface: hsn0
pools:
  debug:
    provider: pbs
    queue: debug      # 1 or 2 nodes, for at most an hour
    account: myproject
    nodes: 2
    directives: ["-l filesystems=home:flare"]   # a job must name those that it uses
    walltime: 1h
    mpi: pals
    env:
      TMPDIR: /tmp                    # the default is too long for a socket's path
      PALS_PMI: pmix                  # for programs whose MPI a wrapper hides
      ZE_FLAT_DEVICE_HIERARCHY: FLAT  # as `module load frameworks` sets it
