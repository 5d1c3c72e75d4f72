# A SLURM job array. With resume=true, a job that runs out of time is requeued and goes on.
defaults:
  - submitit_slurm

name: cl_bench
timeout_min: 240
cpus_per_task: 4
mem_gb: 16
max_num_timeout: 10
