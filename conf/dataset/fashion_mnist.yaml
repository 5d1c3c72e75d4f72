# 70,000 grey images of clothes in 10 classes.
_target_: cl_bench.data.fashion_mnist
data_dir: ${data_dir}
download: ${download}
