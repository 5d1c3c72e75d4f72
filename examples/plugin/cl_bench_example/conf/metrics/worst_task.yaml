# @package metrics.worst_task
# The lowest accuracy on any task seen so far.
_target_: cl_bench_example.plugins.WorstTask
