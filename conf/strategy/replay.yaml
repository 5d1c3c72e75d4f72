# @package strategy.replay
# Experience replay from a small memory.
_target_: cl_bench.strategies.Replay
capacity: 500
batch_size: ${tuned:replay.batch_size,null} # null: train.batch_size
memory: reservoir # or class_balanced, task_balanced, fifo
fill: step # or task_end
