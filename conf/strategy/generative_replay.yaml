# @package strategy.generative_replay
# Replays the samples of a VAE, labelled by the last task's model.
_target_: cl_bench.strategies.GenerativeReplay
hidden: [200] # of the encoder; the decoder mirrors it
latents: 20
generator_steps: null # per task; null: five times the model's up to 500, and never fewer than the model's
generator_lr: 0.003 # of the generator's own Adam
