# @package strategy.lora
# A low-rank adapter per task over a frozen base.
_target_: cl_bench.strategies.LoRA
rank: 8
scale: null # null: tuned for the setting, model and optimiser
targets: null # parts of layer names, such as [qkv]; null: every layer that it can adapt
orthogonal: false
