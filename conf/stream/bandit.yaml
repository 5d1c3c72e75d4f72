# Arms whose rewards drift.
_target_: cl_bench.online.streams.Bandit
means: [0.7, 0.5, 0.4, 0.3, 0.2]
changes: 0
drift: 0.0005
