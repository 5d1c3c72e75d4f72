# Your own images, in a folder per class.
_target_: cl_bench.data.image_folder
path: ???
size: null # a side, or [height, width]; null: the commonest size, at most 128 long
test_share: 0.2 # without a test folder
test_folder: null # the one beside train/ to test on; null: test/, else val/ or eval/
pixel_range: null # [black, white] of images of more than 8 bits; null: measured on the training images
fit: null # crop, or whole to leave the cropping to the scenario's transforms; null: crop
cache: null # whether to keep the decoded images on disk; null: if there is room
workers: null # threads that decode and read ahead; null: one a core, at most 8
data_dir: ${data_dir} # holds the cache
