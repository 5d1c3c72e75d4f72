# The Adult census: whether 48,842 people earn over $50,000.
_target_: cl_bench.data.adult
group: sex # or race, or [sex,race]
positive: null # null: '>50K'
data_dir: ${data_dir}
download: ${download}
