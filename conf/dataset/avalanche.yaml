# The samples of an Avalanche benchmark, for scenario=avalanche.
_target_: cl_bench.interop.avalanche_dataset
benchmark: ??? # a name in avalanche.benchmarks, or a dotted path
options: {} # its arguments: +dataset.options.n_experiences=5
data_dir: ${data_dir}
