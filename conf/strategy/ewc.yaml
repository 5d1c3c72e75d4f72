# @package strategy.ewc
# Elastic weight consolidation, with the exact Fisher.
_target_: cl_bench.strategies.EWC
strength: null # null: tuned for the setting, model and optimiser
fisher: exact # or empirical, sampled
decay: null # a number in 0..1 gives online EWC
samples: null # for the Fisher; null: the whole task
