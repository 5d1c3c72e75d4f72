# The distance to a uniform target.
_target_: cl_bench.online.streams.Absolute
