# A top-k slate, with feedback only on what was shown.
_target_: cl_bench.online.streams.Recommender
items: 20
slate: 3
changes: 0
