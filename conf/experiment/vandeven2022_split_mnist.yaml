# @package _global_
# van de Ven, Tuytelaars and Tolias 2022, Split MNIST: 2,000 steps per task, in all three settings.
defaults:
  - override /scenario: split_mnist

scenario:
  shuffle_classes: true
budget:
  epochs: null
  steps: 2000
  min_steps: null
train:
  # SI's figures are from van de Ven and Tolias 2019, which trained only the outputs seen so far.
  outputs: "${by_strategy:{si: seen, icarl: seen},all}"

# Each applies when its strategy is chosen.
strategy:
  ewc:
    strength: "${by_setting:{task: 1e5, domain: 1e10, class: 1e9}}"
  si:
    strength: "${by_setting:{task: 50, domain: 500, class: 0.5}}"
  lwf:
    strength: 1.0
    per_old_task: "${by_setting:{task: true, domain: true, class: false}}"
    outputs: all
  replay: { capacity: 1000, batch_size: 128, fill: quota, weighting: tasks }
  agem: { capacity: 1000 }
  generative_replay: { hidden: [400, 400], latents: 100, generator_steps: 2000, generator_lr: 0.001 }
  # The authors' code applies its distillation temperature to iCaRL's teacher too.
  icarl: { capacity: 1000, per_class: 100, temperature: 2.0 }
