# Your own CSV or Parquet file, in row order.
_target_: cl_bench.online.streams.Table
path: ???
label: ???
group: null
ignore: null
encoding: null
decimal: point # or comma
