# @package strategy.gdumb
# Trains a fresh model on a class-balanced memory alone.
_target_: cl_bench.strategies.GDumb
capacity: 500
passes: null # null: tuned for the setting, model and optimiser
