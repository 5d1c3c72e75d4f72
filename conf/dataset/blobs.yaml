# Made-up clouds of points in the plane.
_target_: cl_bench.data.blobs
classes: 6
samples_per_class: 500
