# Your own arrays, saved by numpy.savez.
_target_: cl_bench.data.npz
path: ???
positive: null # the positive one of two classes
kind: null # pixels, numbers or tokens; null: bytes and images are pixels
test_share: 0.2 # of arrays that come unsplit
pixel_range: null # [black, white] of inputs that are not bytes; null: measured on the training images
