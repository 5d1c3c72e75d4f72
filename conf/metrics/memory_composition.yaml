# @package metrics.memory_composition
# What the memory holds after each task.
_target_: cl_bench.diagnostics.MemoryComposition
