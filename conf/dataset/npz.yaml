# Your own arrays, saved by numpy.savez.
_target_: cl_bench.data.npz
path: ???
test_share: 0.2 # of arrays that come unsplit
