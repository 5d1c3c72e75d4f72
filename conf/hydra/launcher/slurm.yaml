# A SLURM job array. A job that is preempted or runs out of time is requeued, and continues its run.
defaults:
  - submitit_slurm

name: cl_bench
timeout_min: 240
cpus_per_task: 4
mem_gb: 16
max_num_timeout: 10
additional_parameters:
  requeue: true # some clusters requeue only the jobs that ask for it
