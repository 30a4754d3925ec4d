# Each host must let you in by `ssh HOST` with no prompt. They may differ in size and architecture.
pools:
  boards:
    provider: ssh
    hosts: [node1, node2, node3]
    idle: 30m # an idle board costs nothing
