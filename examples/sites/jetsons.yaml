# Some NVIDIA Jetson boards, with no scheduler. This file has not been run on such boards.
# Each host must let you in by `ssh HOST` with no password. The boards are arm64.
pools:
  orin:
    provider: ssh
    hosts: [orin-1, orin-2, orin-3]
    gpus: 1
    labels: {board: orin}     # for --needs board=orin
    setup: export PATH=/usr/local/cuda/bin:$PATH
    idle: 30m                 # an idle board costs nothing
  nano:
    provider: ssh
    hosts: [nano-1, nano-2]
    gpus: 1
    labels: {board: nano}
    setup: export PATH=/usr/local/cuda/bin:$PATH
    idle: 30m
