# @package strategy.bic
# Bias correction: exemplars, distillation, and a scale and a shift of the new logits.
_target_: cl_bench.strategies.BiC
capacity: null # null: room for per_class of every class, or else 500
per_class: null # null: the classes so far share the capacity
temperature: 2.0
held_out: 0.1 # the share of the exemplars that the correction is fitted on
steps: 100 # of that fit
lr: 0.05 # its rate, under Adam
shift_decay: 0.1 # its penalty on the shift
