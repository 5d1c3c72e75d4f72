# @package strategy.ewc
# Elastic weight consolidation, with the exact Fisher.
_target_: cl_bench.strategies.EWC
strength: ${tuned:ewc.strength,1e4}
fisher: exact # or empirical, sampled
decay: null # a number in 0..1 gives online EWC
samples: null # for the Fisher; null: the whole task
