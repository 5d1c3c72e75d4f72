# @package strategy.avalanche
# Any Avalanche plugin that works through the loss or the gradients.
_target_: cl_bench.interop.AvalanchePlugin
plugin: LwFPlugin # a name in avalanche.training.plugins, or a dotted path
options: {} # its arguments: +strategy.avalanche.options.alpha=2
