# Follow the leader.
_target_: cl_bench.online.learners.FTL
