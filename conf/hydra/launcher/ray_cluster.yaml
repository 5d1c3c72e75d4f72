# A running Ray cluster: the one at RAY_ADDRESS, or the one started on this machine.
defaults:
  - ray

ray:
  init:
    address: auto
  remote:
    num_cpus: 1 # Ray gives each job this many threads
    num_gpus: 0
