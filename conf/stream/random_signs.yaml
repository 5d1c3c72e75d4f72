# A linear loss with random signs.
_target_: cl_bench.online.streams.RandomSigns
dimensions: 5
