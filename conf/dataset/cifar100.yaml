# 60,000 colour images in 100 classes.
_target_: cl_bench.data.cifar100
data_dir: ${data_dir}
download: ${download}
