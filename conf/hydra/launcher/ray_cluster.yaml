# A running Ray cluster: the one at RAY_ADDRESS, or the one started on this machine.
defaults:
  - ray

ray:
  init:
    address: auto
    object_store_memory: null # the launcher would set one, which Ray refuses for a running cluster
  remote:
    num_cpus: 1 # Ray gives each job this many threads
    num_gpus: 0 # a job sees only the GPUs that it is given
