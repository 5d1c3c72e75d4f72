# Experts whose best member switches.
_target_: cl_bench.online.streams.Experts
experts: 10
edge: 0.3
changes: 3
