# @package strategy.slda
# Streaming linear discriminant analysis on fixed features.
_target_: cl_bench.strategies.SLDA
shrinkage: 0.01
