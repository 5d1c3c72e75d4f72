# Your own CSV, Parquet or ARFF file, in row order.
_target_: cl_bench.online.streams.Table
path: ???
label: ???
group: null
inputs: null
ignore: null
categorical: null
missing: null
encoding: null
decimal: point # or comma
