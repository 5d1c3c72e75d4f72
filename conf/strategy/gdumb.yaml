# @package strategy.gdumb
# Trains a fresh model on a class-balanced memory alone.
_target_: cl_bench.strategies.GDumb
capacity: 500
passes: ${tuned:gdumb.passes,30}
