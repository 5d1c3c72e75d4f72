# @package strategy.group_dro
# Gives the groups with the highest loss the most weight.
_target_: cl_bench.strategies.GroupDRO
step_size: 0.01
by_label: true
