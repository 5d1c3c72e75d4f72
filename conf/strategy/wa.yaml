# @package strategy.wa
# Weight aligning: exemplars, distillation, and new head rows scaled to the old ones' norm.
_target_: cl_bench.strategies.WA
capacity: null # null: room for per_class of every class, or else 500
per_class: null # null: the classes so far share the capacity
temperature: 2.0
shrink_only: true # false: new rows that are shorter than the old are lengthened, as in the paper
