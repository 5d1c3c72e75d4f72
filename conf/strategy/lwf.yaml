# @package strategy.lwf
# Learning without forgetting: distils the old model on the new inputs.
_target_: cl_bench.strategies.LwF
strength: null # null: tuned for the setting, model and optimiser
temperature: 2.0
per_old_task: true
outputs: old # or all
