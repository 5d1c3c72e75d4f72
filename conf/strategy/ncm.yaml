# @package strategy.ncm
# Nearest class mean on fixed features.
_target_: cl_bench.strategies.NCM
