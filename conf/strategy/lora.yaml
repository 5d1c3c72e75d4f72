# @package strategy.lora
# A low-rank adapter per task over a frozen base.
_target_: cl_bench.strategies.LoRA
rank: 8
scale: ${tuned:lora.scale,4.0}
targets: null # parts of layer names, such as [qkv]; null: every Linear and Conv2d
orthogonal: false
