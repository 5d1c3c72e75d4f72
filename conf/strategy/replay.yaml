# @package strategy.replay
# Experience replay from a small memory.
_target_: cl_bench.strategies.Replay
capacity: 500
batch_size: null # replayed samples per step; null: train.batch_size
share: null # or size the replayed part as a share of the joined batch
memory: reservoir # or class_balanced, task_balanced, group_balanced, fifo, herding
fill: step # or task_end, quota
sampling: uniform # or loss
weighting: samples # or tasks
