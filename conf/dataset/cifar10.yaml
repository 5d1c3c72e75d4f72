# 60,000 colour images in 10 classes.
_target_: cl_bench.data.cifar10
data_dir: ${data_dir}
download: ${download}
