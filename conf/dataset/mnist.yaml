# 70,000 handwritten digits.
_target_: cl_bench.data.mnist
data_dir: ${data_dir}
download: ${download}
