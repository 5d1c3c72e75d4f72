# @package strategy.icarl
# Herded exemplars, distillation and the nearest mean.
_target_: cl_bench.strategies.ICaRL
capacity: null # null: room for per_class of every class, or else 500
per_class: null # null: the classes so far share the capacity
temperature: 1.0
