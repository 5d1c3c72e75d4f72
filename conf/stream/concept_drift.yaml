# Classification with abrupt, gradual or recurring drift.
_target_: cl_bench.online.streams.ConceptDrift
drift: abrupt # or gradual, recurring
dimensions: 5
noise: 0.05
changes: 3
transition: 200
affects: all # or minority
minority: 0.1
