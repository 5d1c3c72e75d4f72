# Your own CSV, Parquet or ARFF file.
_target_: cl_bench.data.table
path: ???
label: ???
group: null # a column, or several for their intersections
task: null # for scenario=given: a column whose values are the tasks,
time: null # or a column to order the rows by,
windows: null # and how many tasks to cut them into
positive: null # the positive one of two classes
inputs: null # the columns that are inputs; null: all others
ignore: null # columns that are not inputs
categorical: null # columns whose numbers are codes
missing: null # the file's own marks for a missing value
test_share: 0.2
encoding: null # null: UTF-8
decimal: point # or comma
